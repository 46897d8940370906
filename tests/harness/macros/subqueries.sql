CREATE MACRO raise_error(message) AS error(message);
