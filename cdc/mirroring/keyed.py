"""Works out each key's final row from a batch of events, for a table with a key.

A key's history is its remembered delete, its stored row, and then its events in Kafka's order. An event counts unless
one before it has a higher position, so a replay moves no row back and revives none. A snapshot's read has no position
to pass on: a transaction that was open during the snapshot has a lower LSN, and must still count.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame

from streamer.cdc.messages import images, positions
from streamer.cdc.messages.positions import NOWHERE
from streamer.cdc.messages.shape import Shape
from streamer.cdc.mirroring.progress import Progress
from streamer.cdc.mirroring.summary import Truncate

GONE, STORED = "g", "s"
HAS_ROW = f"op IN ('r', 'c', 'u', '{STORED}')"
_MAY_CLASH = f"counts AND (op = 'r' OR (op = 'c' AND position.place <> 0)) AND last_{HAS_ROW}"


@dataclass(frozen=True)
class History:
    """Merges each key's stored state and new events into one sequence of *lines*, and judges which count.

    `stored` has the mirror's rows and `gone` its remembered deletes, both with the columns c0, c1 and so on, `position`
    and `epoch`. `stored` also has a `place`.
    """

    shape: Shape
    progress: Progress
    stored: DataFrame
    gone: DataFrame | None = None
    truncate: Truncate | None = None
    replaces: bool = False
    """Whether a stored row survives only if an event brings it again."""
    is_spread: bool = False
    """Whether some key has events in several partitions. Those are taken in the order in which the key reached them."""
    compares: bool = False
    """Whether to check each update's old row against the row before it."""

    def over(self, last: str = "CURRENT ROW") -> str:
        return f"OVER ({self.order} ROWS BETWEEN UNBOUNDED PRECEDING AND {last})"

    def judged(self, events: DataFrame) -> DataFrame:
        """Every line of the history, with whether it `counts`."""
        progress = self.progress
        rank = f"IF(epoch = {progress.epoch}, position, NULL) AS rank"
        parts = [
            events.where("op NOT IN ('t', 'm', 'o') AND fault IS NULL").selectExpr(
                "*", "IF(op IN ('r', 'x'), NULL, position) AS rank"
            ),
            self.stored.selectExpr("*", rank, f"'{STORED}' AS op", "-1L AS offset"),
            *([self.gone.selectExpr("*", rank, f"'{GONE}' AS op", "-2L AS offset")] if self.gone else []),
        ]
        lines = reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), parts)
        if self.is_spread:
            lines = lines.selectExpr("*", f"min(sent_at) OVER ({self._by_key}, partition) AS came_at")
        lines = lines.selectExpr(
            "*",
            f"max(rank) {self.over('1 PRECEDING')} AS prior",
            f"lag(op) OVER ({self.order}) AS last_op",
            f"lag(partition) OVER ({self.order}) AS last_partition",
        )
        repeats = [
            "last_op <=> 'd'",
            *(f"(partition = {p} AND offset = {n})" for p, n in progress.last_deletes.items()),
        ]
        lasts, covered = "FALSE" if self.replaces else "TRUE", Truncate(progress.truncated_at, -1, -1, -1).covers
        if truncate := self.truncate:
            covered += f" OR {truncate.covers}"
            # A publication's rows have the position of the truncate that they follow.
            is_later = f"coalesce(rank >= {positions.literal(truncate.position)}, FALSE)"
            lasts = "FALSE" if truncate.position == NOWHERE else is_later
        counts = (
            f"CASE WHEN op = '{GONE}' THEN TRUE WHEN op = '{STORED}' THEN {lasts} "
            f"WHEN op = 'x' THEN NOT ({' OR '.join(repeats)}) "
            f"WHEN {covered} THEN FALSE WHEN prior IS NULL OR position.place = 0 THEN TRUE "
            "WHEN op = 'r' THEN position.place >= prior.place ELSE position >= prior END"
        )
        return lines.selectExpr("*", f"{counts} AS counts")

    def is_later(self, below: str) -> str:
        """SQL for whether a judged event surely happened after the previous line, whose op is the SQL `below`."""
        state = self.progress.snapshots
        is_past = f"position.place > {state.place} AND coalesce(committed_at, sent_at) > {state.overlaps_until}"
        return f"IF(prior IS NULL OR {below} = 'r', {is_past}, position > prior AND position.place <> prior.place)"

    def compared(self, events: DataFrame) -> DataFrame:
        """The judged lines, with the column in which each one's old row `differs` from the row before it."""
        lines = self.judged(events)
        if not self.compares:
            return lines.selectExpr("*", "CAST(NULL AS STRING) AS differs")
        row = f"struct(op, {', '.join(images.compared(self.shape))})"
        lines = lines.selectExpr("*", f"last(IF(counts, {row}, NULL), TRUE) {self.over('1 PRECEDING')} AS had")
        is_due = f"image IS NOT NULL AND counts AND had.{HAS_ROW} AND {self.is_later('had.op')}"
        differs = f"IF({is_due}, {images.first_difference(self.shape, 'had')}, NULL) AS differs"
        return lines.selectExpr("* EXCEPT (had)", differs)

    def outcome(self, events: DataFrame) -> DataFrame:
        """One row for each key, with the structs `old` and `new`. Either is NULL where there is no such row.

        `rank` is its position now. `replays` counts the events that did not count. If it `is_deleted` by these events,
        that was at `partition` and `offset`, and `kept` has the row that a change of key has taken elsewhere.
        `clashes` counts the events that may have brought a second row, `differences` those whose old row is not the
        one before them, and `moves` those in another partition.
        """
        values, over = ", ".join(self.shape.values), self.over()

        def last(condition: str, value: str) -> str:
            return f"last(IF({condition}, {value}, NULL), TRUE) {over}"

        lines = self.compared(events).selectExpr(
            *self.shape.keys,
            f"{last(f'op = {STORED!r}', f'struct({values}, position, epoch, place)')} AS old",
            f"{last(f'counts AND {HAS_ROW}', f'struct({values})')} AS latest",
            f"{last('counts', f'struct(op, is_rekeyed, partition, offset, {HAS_ROW} AS has_row)')} AS final",
            "greatest(prior, rank) AS rank",
            f"count_if(NOT counts AND offset >= 0 AND op <> 'x' AND half = 1) {over} AS replays",
            f"count_if({_MAY_CLASH}) {over} AS clashes",
            f"{f'count(differs) {over}' if self.compares else '0L'} AS differences",
            f"count_if(partition <> last_partition) {over} AS moves",
            f"lead(op) OVER ({self.order}) IS NULL AS is_last",
        )
        return lines.where("is_last").selectExpr(
            *self.shape.keys,
            "old",
            "IF(final.has_row, latest, NULL) AS new",
            "rank",
            "replays",
            "clashes",
            "differences",
            "moves",
            "coalesce(final.op IN ('d', 'x') AND (rank.place <> 0 OR final.is_rekeyed), FALSE) AS is_deleted",
            "IF(NOT final.has_row AND final.is_rekeyed, latest, NULL) AS kept",
            "final.partition AS partition",
            "final.offset AS offset",
        )

    @property
    def order(self) -> str:
        return f"{self._by_key} ORDER BY {'came_at, partition, ' * self.is_spread}offset, half"

    @property
    def _by_key(self) -> str:
        return f"PARTITION BY {', '.join(self.shape.keys)}"
