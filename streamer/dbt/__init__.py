"""dbt-spark's adapter, with its statements run through Streamer. `dbt.adapters.streamer` names it to dbt."""
