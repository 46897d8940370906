"""How scheduling stands, from the catalog alone: holds, groups, cycles, fuses and scans."""

from __future__ import annotations

from datetime import datetime, timezone
from itertools import count

from streamer.catalog.controls import Gate, RefreshGroup, Watermark, WatermarkGroup
from streamer.catalog.store import Catalog
from streamer.catalog.world import World
from streamer.models import (
    CycleStatus,
    DiamondMember,
    FuseStatus,
    GateStatus,
    PlannedRefresh,
    RefreshGroupStatus,
    ScanStatistics,
    UnitKind,
    WatermarkGroupStatus,
    WatermarkStatus,
)
from streamer.scheduling import holds, planning, setbacks
from streamer.scheduling.board import Board
from streamer.scheduling.request import CATCH_UP
from streamer.scheduling.timing import timing_of


def gates(world: World) -> list[GateStatus]:
    graph = world.graph
    return [
        GateStatus(
            source_table=gate.name,
            gated=gate.ungated_at is None,
            gate_duration=round(((gate.ungated_at or _now()) - gate.gated_at).total_seconds(), 1),
            affected_stream_tables=sorted(
                {t.name for id in graph.sources_at(gate.location) for t in graph.descendants(id)}
            ),
            **gate.model_dump(include={"gated_at", "ungated_at", "gated_by"}),
        )
        for gate in sorted(world.all(Gate), key=lambda gate: (gate.ungated_at is not None, gate.name))
    ]


def watermarks(world: World) -> list[WatermarkStatus]:
    return [WatermarkStatus(source_table=mark.name, **dict(mark)) for mark in world.all(Watermark)]


def watermark_groups(world: World) -> list[WatermarkGroupStatus]:
    return [
        WatermarkGroupStatus(
            group_name=group.name,
            sources=[source.title for source in group.sources],
            tolerance_secs=group.tolerance_secs,
            min_watermark=min((mark.watermark for mark in marks), default=None),
            max_watermark=max((mark.watermark for mark in marks), default=None),
            lag_secs=holds.lag_of(marks),
            aligned=holds.is_aligned(group, marks),
            sources_with_watermark=len(marks),
            sources_total=len(group.sources),
            stuck=holds.stuck(world, group, _now()),
        )
        for group in world.all(WatermarkGroup)
        for marks in [world.watermarks(group)]
    ]


def refresh_groups(world: World) -> list[RefreshGroupStatus]:
    return [
        RefreshGroupStatus(
            group_name=group.name,
            members=sorted(table.name for table in world.graph.in_order(group.members)),
            isolation=group.isolation,
            created_at=group.created_at,
        )
        for group in world.all(RefreshGroup)
    ]


def diamonds(world: World) -> list[DiamondMember]:
    graph = world.graph
    found = sorted(timing_of(world).diamonds, key=lambda each: min(graph.tables[uid].name for uid in each.members))
    return [
        DiamondMember(
            group_id=number,
            member_name=table.name,
            is_convergence=table.uid in diamond.tips,
            epoch=sum(tip.frontier.sequence for tip in graph.in_order(diamond.tips) if tip.frontier),
            consistency=diamond.consistency,
            schedule_policy=diamond.policy,
        )
        for number, diamond in enumerate(found, 1)
        for table in graph.in_order(diamond.members)
    ]


def cycles(world: World) -> list[CycleStatus]:
    units = (world.graph.in_order(unit) for unit in world.graph.units if world.graph.is_on_cycle(unit[0]))
    return [
        CycleStatus(
            scc_id=number,
            member_count=len(tables),
            members=sorted(table.name for table in tables),
            last_iterations=max(filter(None, (table.iterations for table in tables)), default=None),
            last_converged_at=min((table.frontier.evaluated_at for table in tables if table.frontier), default=None),
        )
        for number, tables in enumerate(sorted(units, key=lambda unit: min(table.name for table in unit)), 1)
    ]


def fuses(world: World) -> list[FuseStatus]:
    return [
        FuseStatus(
            name=table.name,
            fuse_mode=options.fuse,
            fuse_state="blown" if table.blown_at else "armed",
            fuse_ceiling=setbacks.ceiling_of(options, world.settings(table.database)) or None,
            fuse_sensitivity=options.fuse_sensitivity,
            strikes=table.strikes,
            blown_at=table.blown_at,
            blow_reason=table.blow_reason,
        )
        for table in world.graph.by_name()
        if (options := table.definition.options).fuse != "off" or table.blown_at
    ]


def scans(catalog: Catalog) -> list[ScanStatistics]:
    graph = catalog.world().graph
    names = {id: source.title for id, source in graph.sources.items()}
    names |= {table.delta_id: table.name for table in graph.tables.values() if table.delta_id}
    found = [
        ScanStatistics(
            source_table=names[id],
            scans_saved=counts.requests - counts.scans,
            bytes_saved=counts.bytes_requested - counts.bytes_scanned,
            **vars(counts),
        )
        for id, counts in catalog.activity.scans().items()
        if id in names
    ]
    return sorted(found, key=lambda scan: scan.source_table)


def dispatch_order(world: World) -> list[PlannedRefresh]:
    """The order in which workers would take the tables, if all were due at once and took equally long."""
    board, tables, now = Board(), world.graph.tables, _now()
    plan = planning.plan(world, tables, planning.Observations({}), CATCH_UP, now)
    board.add(world, plan, now)
    waves: dict[str, tuple[int | None, UnitKind | None]] = {}
    for wave in count(1):
        if not (started := board.start(world)):
            break
        waves |= {uid: (wave, job.kind) for job in started for uid in job.unit}
        board.finish(started)
    waves |= dict.fromkeys(plan.waiting, (None, None))
    return [
        PlannedRefresh(
            wave=number,
            name=tables[uid].name,
            unit_kind=kind,
            tier=tables[uid].definition.options.tier,
            schedule=tables[uid].definition.schedule,
            waiting_for=plan.waiting.get(uid),
        )
        for uid, (number, kind) in waves.items()
    ]


def _now() -> datetime:
    return datetime.now(timezone.utc)
