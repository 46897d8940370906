"""From change events, which may come twice and out of order, to the change in a table.

Kafka delivers at least once, and a restarted connector sends part of its log again: a *replay*. So each event is
*judged* by its position in the database's log, and *counts* only if it is not a replay. `keyed` and `keyless` do that,
and `progress` holds what they must remember between batches. A *resync* reloads a mirror from a new snapshot.
"""
