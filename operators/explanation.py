"""Trees and plans, for people."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from operators.dialect import render
from operators.plan import Apply, Bounds, Loop, Materialise, Narrow, Plan, Require, Step
from operators.stages import Program
from operators.tree import Node


@dataclass(frozen=True)
class OperatorNote:
    stage: int
    depth: int
    operator: str
    strategy: str


def operators_of(program: Program) -> list[OperatorNote]:
    """Each operator with the way in which it is maintained, stage by stage."""
    return [
        OperatorNote(number, depth, node.label, stage.strategy.description if node.is_stateful else node.rule)
        for number, stage in enumerate(program.stages, 1)
        for depth, node in _outline(stage.strategy.output, 0, set())
    ]


def _outline(node: Node, depth: int, seen: set[Node]) -> Iterator[tuple[int, Node]]:
    yield depth, node
    if node not in seen:
        seen.add(node)
        for child in node.inputs:
            yield from _outline(child, depth + 1, seen)


def describe(plan: Plan) -> list[str]:
    """The text of each step."""
    return [_describe(step) for step in plan]


def _describe(step: Step) -> str:
    match step:
        case Materialise():
            guard = "" if step.guards is None else f", if there are rows in {' or '.join(sorted(step.guards))}"
            return f"materialise {step.name}{guard}:\n{render(step.query, pretty=True)}"
        case Bounds():
            return f"collect {step.name}: ranges of {step.column.name} in {step.relation}"
        case Narrow():
            keys = " and ".join(f"{key.field} is within {key.bounds}" for key in step.keys)
            return f"let {step.name} be the files and pages of {step.table} where {keys}"
        case Loop():
            steps = "step" if step.length == 1 else f"{step.length} steps"
            return f"repeat the next {steps} while {step.relation} has pending rows of {step.name}"
        case Require():
            return f"recompute unless {step.left} = {step.right}"
        case Apply():
            return f"merge {step.relation} into the table"
