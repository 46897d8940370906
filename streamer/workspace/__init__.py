"""A home with Spark attached: what every part that reads or writes tables works with."""
