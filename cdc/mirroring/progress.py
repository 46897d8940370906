"""How far a mirror has got. It is committed with the mirror's rows."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict

from cdc.messages.positions import NOWHERE, Position


class Snapshots(BaseModel):
    """What the topic has shown of its connector's snapshots. Times are Kafka's, in milliseconds."""

    model_config = ConfigDict(frozen=True)

    is_loading: bool = False
    """Whether the mirror has only a part of a snapshot that it needs whole."""
    starts: int = 0
    """Past one, the connector began again, and the mirror may have rows that went meanwhile."""
    running_at: int = -1
    ended_at: int = -1
    ends: dict[int, int] | None = None
    """The topic's end when the snapshot's last row was seen. Other partitions may have rows up to there."""


class Transactions(BaseModel):
    model_config = ConfigDict(frozen=True)

    offsets: dict[int, int] = {}
    """In the transaction topic. The mirror has its part of every transaction that ended before."""
    topic_id: str | None = None
    last_id: str | None = None
    last_lsn: int = 0
    settled_at: int = -1
    """The time of a snapshot that stands for every earlier transaction."""


class Progress(BaseModel):
    model_config = ConfigDict(frozen=True)

    offsets: dict[int, int] = {}
    topic_id: str | None = None
    key: tuple[str, ...] | None = None
    is_flattened: bool = False
    frames: tuple[str, ...] = ()
    """The schemas that have been met. An old one that comes again drops no column."""
    carried: tuple[str, ...] = ()
    """The columns that some schema has had."""
    fills: dict[str, str] = {}
    epoch: int = 0
    """Counts the resyncs. Positions from before one say nothing."""
    truncated_at: Position = NOWHERE
    last_gone: Position = NOWHERE
    last_deletes: dict[int, int] = {}
    """Where a tombstone would only repeat the delete before it."""
    highest: Position = NOWHERE
    look_back: int | None = None
    """With no key: the offset of the first event at the highest position."""
    snapshots: Snapshots = Snapshots()
    transactions: Transactions = Transactions()
    collection: str | None = None
    committed_at: int | None = None
    events: int = 0
    replayed: int = 0
    quarantined: int = 0

    @property
    def has_lone_row(self) -> bool:
        """Whether it has had nothing but a snapshot's first row, which may be all that its table has."""
        return self.snapshots.is_loading and 0 < self.events == self.snapshots.starts

    def changed(self, **changes: object) -> Progress:
        return self.model_copy(update=changes)
