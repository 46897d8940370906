-- A shop with three levels of stream tables. Run it with: streamer sql -f examples/shop.sql
CREATE TABLE customers (id INT, name STRING, region STRING);
CREATE TABLE orders (id INT, customer_id INT, amount DECIMAL(10,2));
INSERT INTO customers VALUES (1, 'Café Nord', 'north'), (2, 'Book Barge', 'south');
INSERT INTO orders VALUES (1, 1, 30.00), (2, 2, 120.00);

CREATE STREAM TABLE sales AS
SELECT o.id, c.region, o.amount FROM orders o JOIN customers c ON o.customer_id = c.id;

CREATE STREAM TABLE region_totals AS
SELECT region, SUM(amount) AS revenue FROM sales GROUP BY region;

CREATE STREAM TABLE strong_regions SCHEDULE '10s' AS
SELECT region, revenue FROM region_totals WHERE revenue >= 100;

INSERT INTO orders VALUES (3, 1, 85.50);
REFRESH STREAM TABLE strong_regions;
SELECT * FROM strong_regions ORDER BY region;
