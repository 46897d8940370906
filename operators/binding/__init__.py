"""From syntax to the operator tree, by Spark's rules for names.

Spark has accepted the query before it comes here, so nothing here judges validity. Whatever is not
understood raises `Unsupported`, and the table is then recomputed from the user's own text.

`statement` is the entry point, and most other modules bind one clause. They reach nested queries through `context`.
"""

from streamer.operators.binding.statement import bind

__all__ = ["bind"]
