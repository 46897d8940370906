CREATE SOURCE IF NOT EXISTS shop OPTIONS (bootstrap_servers = '${env:KAFKA}', topic_pattern = r'shop\.public\..*');

CREATE STREAM TABLE IF NOT EXISTS sales_by_region AS
SELECT region, COUNT(*) AS orders, SUM(amount) AS total
FROM shop.orders JOIN shop.customers ON customers.id = customer
GROUP BY region;
