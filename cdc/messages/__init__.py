"""From the bytes of messages to typed change events. All work for a row is SQL, so it runs in the JVM.

Terms used throughout:

- An *envelope* is Debezium's message, with `before`, `after`, `op` and a `source` block. A *flattened* record is just
  the row. A *read* is an event of a snapshot (op `r`).
- A *frame* is a label for a message's encoding and schema (`frames`). Messages of one frame share a `Layout`, which
  says how to parse them.
- A field's *wire* type is the one that it is parsed as. Its `Codec` converts that to the column's type.
- A `Shape` is the mirror's columns and key, which events are decoded into.
"""
