"""Taking tables to a cut.

`driver` plans a round and has its jobs run, on the caller's thread (`refresher`) or in the `pool`. A `job` finds its
table's `inputs`. For each stage of the query, `examination` gathers the facts, `decision` chooses the way, and `stage`
carries that out: it gets the `changes`, has the `engine` run the plan of their delta, and commits.
"""
