"""From the bytes of messages to typed change events. All work for a row is SQL, so it runs in the JVM."""
