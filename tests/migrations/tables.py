"""One table's random statements. Each migration is followed by a write, since no message shows it before."""

from itertools import count

VALUES = {
    "int": ["1", "-7", "2000000000"],
    "bigint": ["1", "5000000000"],
    "decimal(14,2)": ["1.25", "-3.55", "7"],
    "decimal(14,1)": ["1.5", "-2"],
    "varchar(40)": ["'a'", "'12'", "'open'"],
    "timestamp": ["'2024-02-29 01:02:03.456789'", "'1970-01-15 00:00:00'"],
}
RETYPED = {
    "int": ["bigint", "decimal(14,2)", "varchar(40)"],
    "bigint": ["decimal(14,1)", "varchar(40)"],
    "decimal(14,2)": ["decimal(14,1)", "bigint"],
    "decimal(14,1)": ["decimal(14,2)"],
}


class Table:
    def __init__(self, name, is_postgres, draw):
        self.name, self.is_postgres, self.draw = name, is_postgres, draw
        self.columns, self.required = {"n": "int", "price": "decimal(14,2)", "v": "varchar(40)"}, set()
        self.key, self.has_large = "id", False
        self._numbers, self._ids = count(), count(10, 10)

    def create(self):
        listed = ", ".join(f"{name} {type}" for name, type in self.columns.items())
        made = f"CREATE TABLE {self.name} (id int NOT NULL, site int NOT NULL, code int NOT NULL, {listed})"
        return [made, self._alter(self._key_clause()), *(self._insert() for _ in range(4))]

    def writes(self):
        """They end with an insert, so the table is never empty: an empty snapshot has no message."""
        name, (column, _) = self.name, self.draw.choice(list(self.columns.items()))
        some = f"code % {self.draw.choice([30, 40, 70])} = 0"
        choices = [
            f"UPDATE {name} SET {column} = {self._value(column)} WHERE {some}",
            f"UPDATE {name} SET site = site + 1 WHERE {some}",
            f"UPDATE {name} SET id = -id WHERE {some}",
            f"DELETE FROM {name} WHERE {some}",
            self._insert(),
        ]
        return [*self.draw.sample(choices, self.draw.randrange(4)), self._insert()]

    def migration(self):
        """Its name, and its statements."""
        kinds = [self.add, self.add, self.drop, self.rename, self.retype, self.came_and_went, self.rekey]
        kinds += [self.truncate, self.shift, *([self.add_large] if self.is_postgres else [])]
        while not (statements := (kind := self.draw.choice(kinds))()):
            pass
        return kind.__name__, statements

    def add(self):
        name, type = f"c{next(self._numbers)}", self.draw.choice(list(VALUES))
        self.columns[name], value = type, self.draw.choice(VALUES[type])
        added = f"ADD COLUMN {name} {self._type(type)}"
        ways = [
            [added],
            [f"{added} DEFAULT {value}"],
            [f"{added} DEFAULT {value}", f"ALTER COLUMN {name} DROP DEFAULT"],
            [added, f"ALTER COLUMN {name} SET DEFAULT {value}"],
            [
                f"{added} NOT NULL DEFAULT {'now()' if type == 'timestamp' else value}",
                f"ALTER COLUMN {name} DROP DEFAULT",
            ],
        ]
        way = self.draw.choice(ways)
        self.required |= {name} if "NOT NULL" in way[0] else set()
        return list(map(self._alter, way))

    def drop(self):
        if len(self.columns) < 3:
            return None
        del self.columns[name := self.draw.choice(list(self.columns))]
        return [self._alter(f"DROP COLUMN {name}")]

    def rename(self):
        old, new = self.draw.choice(list(self.columns)), f"c{next(self._numbers)}"
        self.columns[new] = self.columns.pop(old)
        self.required |= {new} if old in self.required else set()
        return [self._alter(f"RENAME COLUMN {old} TO {new}")]

    def retype(self):
        name, old = self.draw.choice(list(self.columns.items()))
        if old not in RETYPED:
            return None
        self.columns[name] = new = self.draw.choice(RETYPED[old])
        if self.is_postgres:
            return [self._alter(f"ALTER COLUMN {name} DROP DEFAULT, ALTER COLUMN {name} TYPE {new}")]
        return [self._alter(f"MODIFY {name} {new}")]

    def came_and_went(self):
        update = f"UPDATE {self.name} SET passing = 7"
        return [self._alter("ADD COLUMN passing int"), update, self._alter("DROP COLUMN passing")]

    def rekey(self):
        dropped = f"DROP CONSTRAINT {self.name}_pkey" if self.is_postgres else "DROP PRIMARY KEY"
        statements = [self._alter(dropped)] if self.key else []
        self.key = self.draw.choice([key for key in ("id", "id, site", "code", None) if key != self.key])
        if self.is_postgres and not self.key:
            statements.append(self.identify_fully())
        return [*statements, self._alter(self._key_clause())] if self.key else statements

    def truncate(self):
        return [f"TRUNCATE TABLE {self.name}"]

    def shift(self):
        """Each row takes the key of the next."""
        next(self._ids)
        update = f"UPDATE {self.name} SET id = id + 10 * sign(id)"
        if not self.is_postgres:
            return [f"{update} ORDER BY abs(id) DESC"]
        if not self.key:
            return None
        deferred = self._alter(f"DROP CONSTRAINT {self.name}_pkey, {self._key_clause()} DEFERRABLE")
        return [self.identify_fully(), deferred, update]

    def add_large(self):
        if self.has_large:
            return None
        self.has_large, large = True, "array(SELECT n / 7.0 FROM generate_series(1, 1500) n)"
        stored = self._alter("ALTER COLUMN big SET STORAGE EXTERNAL")
        return [self._alter("ADD COLUMN big float8[]"), stored, f"UPDATE {self.name} SET big = {large}"]

    def identify_fully(self):
        return self._alter("REPLICA IDENTITY FULL")

    def _key_clause(self):
        return f"ADD {f'CONSTRAINT {self.name}_pkey ' * self.is_postgres}PRIMARY KEY ({self.key})"

    def _alter(self, change):
        return f"ALTER TABLE {self.name} {change}"

    def _type(self, type):
        return "datetime(6)" if type == "timestamp" and not self.is_postgres else type

    def _value(self, column):
        return self.draw.choice(VALUES[self.columns[column]] + ["NULL"] * (column not in self.required))

    def _insert(self):
        id, values = next(self._ids), ", ".join(map(self._value, self.columns))
        return f"INSERT INTO {self.name} (id, site, code, {', '.join(self.columns)}) VALUES ({id}, 1, {id}, {values})"
