-- A file with only a query is a stream table of the file's name.
SELECT region, revenue
FROM region_totals
WHERE revenue >= 100
