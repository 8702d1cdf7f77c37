"""Finding the time columns of a table, and reading them."""
