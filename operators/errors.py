"""The two ways in which incremental maintenance declines."""


class Unsupported(Exception):
    """The query is valid, but no delta can be planned for it. The message says why."""


class StateMismatch(Exception):
    """The stored rows do not hold what the changes imply, so only a recompute can give the answer."""
