"""Sources. One that is not a Delta table is copied into one, its mirror, which stream tables read like any other.

A Kafka message takes this path, and `streamer.cdc` does the decoding and the ordering along the way:

1. `topic_query` runs one streaming query for each cluster. `runner` starts and restarts it.
2. `batches` splits a micro-batch by source, and keeps together the sources that share transactions.
3. `intake` turns a source's messages into events, while `shaping` fits the mirror's columns to them.
4. `upserts` merges the events by key. With no key, `intake` hands them to `mirror` as weighted rows.
5. `mirror` writes the rows and the offsets in one Delta commit, and `ledger` then notes that in the catalog.

`mending` and `resyncing` repair a mirror from a new snapshot. `polling` fills one from a table or from `files`.
`lifecycle` adds, alters and drops sources, and `delta_tables` registers those that need no mirror.
"""
