"""The stream tables with which Streamer watches itself, over a day of its own history."""

from __future__ import annotations

from datetime import datetime, timedelta

from pydantic import BaseModel

from streamer.catalog.store import Catalog
from streamer.models import Overhead

PREFIX = "streamer.df_"
REFRESHES, BACKLOG, ADVICE = f"{PREFIX}refreshes", f"{PREFIX}backlog", f"{PREFIX}threshold_advice"

WINDOW = timedelta(days=1)
SCHEDULE = "1m"

_DIFFERENTIAL, _FULL = "action = 'DIFFERENTIAL'", "action IN ('FULL', 'REINITIALIZE')"

QUERIES = {
    f"{PREFIX}efficiency_rolling": f"""
SELECT name, COUNT(*) AS total_refreshes, COUNT_IF(status = 'FAILED') AS failed_count,
       COUNT_IF({_DIFFERENTIAL}) AS diff_count, COUNT_IF({_FULL}) AS full_count,
       AVG(IF({_DIFFERENTIAL}, duration_ms, NULL)) AS avg_diff_ms, AVG(IF({_FULL}, duration_ms, NULL)) AS avg_full_ms,
       AVG(IF({_DIFFERENTIAL}, change_ratio, NULL)) AS avg_change_ratio
FROM {REFRESHES} GROUP BY name""",
    f"{PREFIX}anomaly_signals": f"""
SELECT name, MAX(IF(age = 1, duration_ms, NULL)) AS last_duration_ms,
       AVG(IF(age > 1, duration_ms, NULL)) AS usual_duration_ms,
       COUNT(*) > 5 AND MAX(IF(age = 1, duration_ms, NULL)) > 3 * AVG(IF(age > 1, duration_ms, NULL)) AS is_slow,
       COUNT_IF(age <= 10 AND status = 'FAILED') AS recent_failures,
       COUNT_IF(age <= 10 AND action <> action_before) AS recent_mode_changes
FROM (
  SELECT name, status, action, duration_ms, ROW_NUMBER() OVER newest AS age, LEAD(action) OVER newest AS action_before
  FROM {REFRESHES} WINDOW newest AS (PARTITION BY name ORDER BY refresh_id DESC)
) GROUP BY name""",
    # The change ratio at which a differential refresh, whose cost is taken as linear, takes as long as a full one.
    ADVICE: f"""
SELECT name, diff_count, full_count,
       IF(avg_change_ratio > 0 AND avg_diff_ms > 0 AND avg_full_ms > 0,
          ROUND(LEAST(0.8, GREATEST(0.01, TRY_DIVIDE(avg_change_ratio * avg_full_ms, avg_diff_ms))), 2),
          NULL) AS recommended_threshold,
       CASE WHEN total_refreshes >= 20 AND diff_count >= 5 AND full_count >= 2 THEN 'HIGH'
            WHEN total_refreshes >= 10 THEN 'MEDIUM' ELSE 'LOW' END AS confidence
FROM {PREFIX}efficiency_rolling""",
    f"{PREFIX}backlog_trends": f"""
SELECT stream_table, source_table, COUNT(*) AS samples, AVG(pending_rows) AS avg_pending_rows,
       MAX(pending_rows) AS max_pending_rows, MAX_BY(pending_rows, time) AS last_pending_rows,
       TRY_DIVIDE(60 * (MAX_BY(pending_rows, time) - MIN_BY(pending_rows, time)),
                  UNIX_SECONDS(MAX(time)) - UNIX_SECONDS(MIN(time))) AS growth_per_minute
FROM {BACKLOG} GROUP BY stream_table, source_table""",
    # Refreshes that overlap share the minute in which the later of them starts, so the join has a key.
    f"{PREFIX}scheduling_interference": f"""
WITH spans AS (
  SELECT name, refresh_id, UNIX_MILLIS(start_time) AS began,
         UNIX_MILLIS(start_time) + CAST(duration_ms AS BIGINT) AS ended
  FROM {REFRESHES}
), minutes AS (SELECT *, EXPLODE(SEQUENCE(began DIV 60000, ended DIV 60000)) AS minute FROM spans)
SELECT LEAST(a.name, b.name) AS name, GREATEST(a.name, b.name) AS other, COUNT(*) AS overlap_count,
       SUM(LEAST(a.ended, b.ended) - b.began) AS overlap_ms
FROM minutes a JOIN spans b ON a.minute = b.began DIV 60000
WHERE a.name <> b.name AND b.began < a.ended
  AND (a.began < b.began OR (a.began = b.began AND a.refresh_id < b.refresh_id))
GROUP BY LEAST(a.name, b.name), GREATEST(a.name, b.name)""",
}


class FedRefresh(BaseModel):
    """A row of the table `REFRESHES`. It leaves out the error's text, which could quote a user's row."""

    refresh_id: int
    name: str
    start_time: datetime
    duration_ms: float
    status: str
    action: str | None
    change_ratio: float | None


class FedBacklog(BaseModel):
    """A row of the table `BACKLOG`."""

    time: datetime
    stream_table: str
    source_table: str
    pending_rows: int


def overhead(catalog: Catalog, now: datetime) -> Overhead:
    found = catalog.refreshes.after(0, now - timedelta(hours=1), limit=1_000_000)
    monitoring = [record for record in found if record.name.startswith(PREFIX)]
    return Overhead(
        total_refreshes_1h=len(found),
        df_refreshes_1h=len(monitoring),
        total_refresh_time_s=round(sum(record.duration_ms for record in found) / 1000, 1),
        df_refresh_time_s=round(sum(record.duration_ms for record in monitoring) / 1000, 1),
    )
