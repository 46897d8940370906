"""What the rules and the strategies build a plan from: relations, the probes between them, and a list of steps."""

from streamer.operators.planner.planner import SMALL_TABLE_BYTES, PlanContext, Planner

__all__ = ["SMALL_TABLE_BYTES", "PlanContext", "Planner"]
