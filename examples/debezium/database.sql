CREATE TABLE customers (id int PRIMARY KEY, region text NOT NULL);
CREATE TABLE orders (id serial PRIMARY KEY, customer int REFERENCES customers, amount numeric(10,2) NOT NULL);

INSERT INTO customers VALUES (1, 'north'), (2, 'south');
INSERT INTO orders (customer, amount) VALUES (1, 12.50), (1, 7.50), (2, 30.00);
