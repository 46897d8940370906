"""Random writes and migrations in real PostgreSQL and MariaDB, through real Debezium, which is killed now and then."""
