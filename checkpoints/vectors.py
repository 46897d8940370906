"""Deletion vectors as sets of rows, through Delta's private API."""

from __future__ import annotations

import json
from typing import Any

from checkpoints.delta_log import DELTA, DeltaLog, Head
from checkpoints.entries import DataFile


class Vectors:
    """Those of one table."""

    def __init__(self, log: DeltaLog, head: Head) -> None:
        self._log, delta = log, head.base.deltaLog()
        self._root, self._mapper = delta.dataPath(), log.java(f"{DELTA}.util.JsonUtils").mapper()
        self._store = getattr(log.java(f"{DELTA}.storage.dv.DeletionVectorStore$"), "MODULE$").createInstance(
            delta.newDeltaHadoopConf()
        )
        self._descriptors = log.java(f"{DELTA}.actions.DeletionVectorDescriptor")
        self._bitmaps = log.java(f"{DELTA}.deletionvectors.RoaringBitmapArray")
        self._format = log.java(f"{DELTA}.deletionvectors.RoaringBitmapArrayFormat").Portable()

    def only_in(self, file: DataFile, other: DataFile, rows: int) -> DataFile | None:
        """A file of so many rows, with a vector that hides all but those which `other` hides and it does not."""
        shown = self._marked(other)
        shown.andNot(self._marked(file))
        if shown.isEmpty():
            return None
        hidden = self._bitmaps()
        hidden.addRange(self._log.java("scala.collection.immutable.Range$Exclusive")(0, rows, 1))
        hidden.andNot(shown)
        hidden.runOptimize()
        vector = self._descriptors.inlineInLog(hidden.serializeAsByteArray(self._format), hidden.cardinality())
        return DataFile(file.action | {"deletionVector": json.loads(self._mapper.writeValueAsString(vector))})

    def _marked(self, file: DataFile) -> Any:
        if not (vector := file.action.get("deletionVector")):
            return self._bitmaps()
        described = self._mapper.readValue(json.dumps(vector), self._descriptors._java_lang_class)
        return self._log.java(f"{DELTA}.deletionvectors.DeletionVectorStoredBitmap")(
            described, self._log.java("scala.Some")(self._root)
        ).load(self._store)
