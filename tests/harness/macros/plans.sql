CREATE MACRO monotonically_increasing_id() AS nextval('ids');
CREATE MACRO unix_date(d) AS d - DATE '1970-01-01';
CREATE MACRO date_from_unix_date(n) AS DATE '1970-01-01' + CAST(n AS INT);
CREATE MACRO timestamp_micros(n) AS make_timestamp(CAST(n AS BIGINT));
CREATE MACRO unix_micros(t) AS epoch_us(t);
CREATE MACRO signum(x) AS sign(x);
CREATE MACRO sequence(a, b) AS generate_series(CAST(a AS BIGINT), CAST(b AS BIGINT));
CREATE MACRO forall(xs, p) AS list_bool_and(xs);
CREATE MACRO xxhash64(v) AS CAST(hash(v) % 3 AS BIGINT);
