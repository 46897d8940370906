"""Projects as code: what a project's files declare, and making a home agree with that."""
