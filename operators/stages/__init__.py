"""A query as a chain of stored tables.

Each stateful operator ends a stage. The last stage is the stream table; the others are internal tables that
later stages scan like any source. So a result that could come out differently twice, such as a floating-point
sum or a LIMIT over ties, is computed once and then read, and the operators in between need no state at all.
"""

from streamer.operators.stages.compiling import Program, compile_query, snapshot_stage
from streamer.operators.stages.cutting import Naming
from streamer.operators.stages.stage import Stage

__all__ = ["Naming", "Program", "Stage", "compile_query", "snapshot_stage"]
