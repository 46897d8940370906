"""Random tables: their columns, values, layout and features, and statements that change them."""

from dataclasses import dataclass, field

from streamer.sql_text import quote

_WIDE = "99999999999999999999.999999999999999999"
_TIMES = [
    "0001-01-02 00:00:00",
    "1582-10-20 12:00:00",
    "1800-06-01 00:00:00.000001",
    "1969-12-31 23:59:59.999999",
    "2024-02-29 10:11:12.000999",
    "9999-12-30 23:59:59.999999",
]
# The hour that repeats in autumn, in New York and on Lord Howe Island.
_REPEATED = ["2023-11-05 05:30:00", "2023-11-05 06:30:00", "2024-04-06 14:45:00", "2024-04-06 15:15:00"]
_TEXTS = ["a", "A b/c=%d", " x ", "é😀", "\U0010ffff" * 40, "k" * 31 + "😀z", "k" * 32 + "a", "k" * 40, "null"]
_FLOATS = ["NaN", "Infinity", "-Infinity", "-0.0", "0.0", "1.1", "3.4028235E38", "-1.4E-45"]


def _cast(type, *texts):
    return [f"CAST('{text}' AS {type})" for text in texts]


VALUES = {
    "TINYINT": _cast("TINYINT", -128, 0, 127),
    "INT": _cast("INT", -(2**31), -1, 7, 2**31 - 1),
    "BIGINT": _cast("BIGINT", -(2**63), 2**53 + 1, 2**53 + 3, 2**63 - 1),
    "DECIMAL(9,2)": _cast("DECIMAL(9,2)", "-9999999.99", "0", "0.01", "12.50"),
    "DECIMAL(18,2)": _cast("DECIMAL(18,2)", "9999999999999999.97", "-1234567890123456.78", "90071992547409.93"),
    "DECIMAL(38,18)": _cast(
        "DECIMAL(38,18)", _WIDE, f"-{_WIDE}", "1E-18", "1.123456789012345678", "2.000000000000000001"
    ),
    "DECIMAL(38,0)": _cast("DECIMAL(38,0)", "9" * 38, "-" + "9" * 38, 10**20 + 1),
    "FLOAT": _cast("FLOAT", *_FLOATS),
    "DOUBLE": _cast("DOUBLE", *_FLOATS, "1.7976931348623157E308", "4.9E-324"),
    "STRING": _cast("STRING", *_TEXTS),
    "BOOLEAN": ["TRUE", "FALSE"],
    "BINARY": ["X''", "X'00'", "X'FFFE'"],
    "DATE": _cast("DATE", *(time[:10] for time in _TIMES)),
    "TIMESTAMP": _cast("TIMESTAMP", *(f"{time}Z" for time in _TIMES + _REPEATED * 2)),
    "TIMESTAMP_NTZ": _cast("TIMESTAMP_NTZ", *_TIMES, "2023-03-12 02:30:00"),
    "ARRAY<INT>": ["CAST(array() AS ARRAY<INT>)", "array(1, NULL)"],
    "MAP<STRING, INT>": ["map('a', 1, 'b', NULL)", "CAST(map() AS MAP<STRING, INT>)"],
    "VARIANT": ["parse_json('1')", "parse_json('{\"a\": [1.5, null]}')"],
}
VALUES["STRUCT<d: DECIMAL(38,18), s: STRING>"] = [
    f"named_struct('d', {number}, 's', {text})"
    for number, text in zip(VALUES["DECIMAL(38,18)"], ["CAST(NULL AS STRING)", *VALUES["STRING"]], strict=False)
]
_LIKELY = ["DECIMAL(38,18)", "TIMESTAMP", "STRING"]
_LAID_OUT = ("INT", "BIGINT", "DECIMAL(38,18)", "DECIMAL(9,2)", "STRING", "DATE", "TIMESTAMP")
ZONES = ["UTC", "America/New_York", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]
PROPERTIES = {
    "delta.columnMapping.mode": [None, None, "None", "name", "Name", "id"],
    "delta.enableDeletionVectors": [None, "true", "true", "false"],
    "delta.enableRowTracking": [None, None, None, None, "true"],
    "delta.enableInCommitTimestamps": [None, None, None, "true"],
    "delta.checkpointPolicy": [None, None, None, "v2"],
    "delta.checkpointInterval": [None, None, "3"],
    "delta.feature.vacuumProtocolCheck": [None, None, None, "supported"],
    "delta.enableTypeWidening": [None] * 9 + ["true"],
    "delta.dataSkippingNumIndexedCols": [None] * 5 + ["2"],
    "delta.randomizeFilePrefixes": [None] * 5 + ["true"],
}


@dataclass
class Table:
    """`id` is its key."""

    random: object = field(repr=False)
    columns: dict
    properties: dict
    zone: str
    partitions: list
    clusters: list
    has_check: bool
    last_id: int = 0

    @classmethod
    def draw(cls, random):
        properties = {key: value for key, values in PROPERTIES.items() if (value := random.choice(values))}
        is_mapped = properties.get("delta.columnMapping.mode", "none").lower() != "none"
        types = [random.choice(_LIKELY), *random.choices(list(VALUES), k=random.randint(2, 4))]
        columns = {f"c {n},x" if is_mapped and n == 1 else f"C{n}": type for n, type in enumerate(types)}
        fit = [name for name, type in columns.items() if type in _LAID_OUT]
        layout = random.choice(["none", "none", "partitions", "partitions", "clusters"])
        partitions = random.sample(fit, random.randint(1, min(2, len(fit)))) if layout == "partitions" else []
        clusters = ["id", fit[0]] if layout == "clusters" else []
        return cls(random, columns, properties, random.choice(ZONES), partitions, clusters, random.random() < 0.3)

    def creation(self, name):
        columns = ", ".join(f"{quote(column)} {type}" for column, type in {"id": "INT", **self.columns}.items())
        layout = "PARTITIONED BY" if self.partitions else "CLUSTER BY"
        chosen = ", ".join(map(quote, self.partitions + self.clusters))
        properties = {"delta.enableChangeDataFeed": "true", **self.properties}
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        laid_out = f"{layout} ({chosen})" if chosen else ""
        yield f"CREATE TABLE {name} ({columns}) USING delta {laid_out} TBLPROPERTIES ({listed})"
        yield from [f"ALTER TABLE {name} ADD CONSTRAINT numbered CHECK (id > 0)"] * self.has_check
        yield f"INSERT INTO {name} {self.rows(self.new_ids(12))}"

    def new_ids(self, count):
        self.last_id += count
        return list(range(self.last_id - count + 1, self.last_id + 1))

    def value(self, column):
        values = VALUES[self.columns[column]]
        if column in self.partitions:
            # A file should have several rows, and a folder's name cannot be long.
            values = [value for value in values if len(value.encode()) < 90]
            values = self.random.choice([values[-2:], values[-4:-2], values[:1]])
        return f"CAST(NULL AS {self.columns[column]})" if self.random.random() < 0.15 else self.random.choice(values)

    def rows(self, ids):
        rows = (", ".join([f"{id} AS id", *(f"{self.value(c)} AS {quote(c)}" for c in self.columns)]) for id in ids)
        return f"SELECT inline(array({', '.join(f'struct({row})' for row in rows)})) FROM range(0, 1, 1, 1)"

    def statement(self, name, version):
        """One of Delta's own. `version` is one that has the table's first rows."""
        column, some = self.random.choice(list(self.columns)), f"id % 5 = {self.random.randrange(5)}"
        return self.random.choice(
            [
                f"INSERT INTO {name} {self.rows(self.new_ids(4))}",
                f"DELETE FROM {name} WHERE {some}",
                f"DELETE FROM {name} WHERE {some}",
                f"UPDATE {name} SET {quote(column)} = {self.value(column)} WHERE {some}",
                f"UPDATE {name} SET {quote(column)} = {self.value(column)} WHERE {some}",
                f"INSERT OVERWRITE {name} {self.rows(self.new_ids(9))}",
                f"OPTIMIZE {name}",
                f"RESTORE {name} TO VERSION AS OF {version}",
            ]
        )
