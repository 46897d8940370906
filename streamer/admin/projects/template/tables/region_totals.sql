CREATE STREAM TABLE region_totals SCHEDULE '5s' AS
SELECT region, COUNT(*) AS orders, SUM(amount) AS revenue
FROM orders
GROUP BY region;
