"""One process that works at random until it is killed. It announces each step, and keeps a table before its drop."""

import random
import shutil
import sys
import time
import uuid
from contextlib import nullcontext
from pathlib import Path

from streamer import Streamer
from tests.chaos.tables import QUERIES, SOURCES
from tests.harness.delta import commits, with_indexes


def write(st, draw):
    source = draw.choice(SOURCES)
    rows = ", ".join(f"({draw.randrange(12)}, '{draw.choice('pqr')}', {draw.randrange(99)})" for _ in range(4))
    chosen = f"id % 3 = {draw.randrange(3)}"
    statements = [
        *[f"INSERT INTO {source} (id, g, x) VALUES {rows}"] * 3,
        *[f"UPDATE {source} SET x = x + 1, g = '{draw.choice('pqr')}' WHERE {chosen}"] * 2,
        f"DELETE FROM {source} WHERE {chosen}",
        f"INSERT OVERWRITE {source} (id, g, x) VALUES {rows}",
        f"ALTER TABLE {source} ADD COLUMN c{uuid.UUID(int=draw.getrandbits(128)).hex} INT",
        f"OPTIMIZE {source}",
        f"CREATE OR REPLACE TABLE {source} AS SELECT * FROM VALUES {rows} v(id, g, x)",
        f"RESTORE TABLE {source} TO VERSION AS OF {max(0, len(commits(st._home.local / 'warehouse' / source)) - 3)}",
    ]
    st.sql(draw.choice(statements))


def create(st, draw):
    present = {table.name for table in st.status()}
    missing = [{"name": name, "query": draw.choice(QUERIES[name])} for name in QUERIES if name not in present]
    if missing:
        st.bulk_create(missing)


def alter(st, draw):
    for table in draw.choices(st.status(), k=1) if st.status() else ():
        st.alter_stream_table(table.name, draw.choice(QUERIES[table.name]))


def refresh(st, draw):
    write(st, draw)
    for table in draw.choices(st.status(), k=1) if st.status() else ():
        st.refresh_stream_table(table.name, force_full=draw.random() < 0.2)


def drop(st, draw, kept):
    for table in draw.choices(st.status(), k=1) if st.status() else ():
        st.stop()
        for each in st.status():
            own = kept / Path(each.location).name
            shutil.copytree(each.location, f"{own}.part", dirs_exist_ok=True)
            shutil.rmtree(own, ignore_errors=True)
            Path(f"{own}.part").rename(own)
        print("step drop", flush=True)
        st.drop_stream_table(table.name, cascade=True)


def main(folder, seed):
    draw, st = random.Random(seed), Streamer(home=folder / "home")
    st.spark.conf.set("spark.sql.shuffle.partitions", "1")
    for source in SOURCES:
        st.sql(f"CREATE TABLE IF NOT EXISTS {source} (id INT, g STRING, x INT)")
    if seed == "last":
        create(st, draw)
        st.run(once=True)
        sys.exit(not all(st.verify(name).ok for name in QUERIES))
    st.run(once=True)
    create(st, draw)
    is_served = draw.random() < 0.5
    print("ready", flush=True)
    while True:
        if is_served:
            st.start()
        step = draw.choice([write, write, refresh, refresh, refresh, alter, alter, drop])
        print(f"step {step.__name__}", flush=True) if step is not drop else None
        step(st, draw, folder / "dropped") if step is drop else step(st, draw)
        if step is drop:
            print("step create", flush=True)
            create(st, draw)
        time.sleep(is_served * draw.random())


if __name__ == "__main__":
    with with_indexes(may_fail=True) if "indexes" in sys.argv[3:] else nullcontext():
        main(Path(sys.argv[1]), sys.argv[2])
