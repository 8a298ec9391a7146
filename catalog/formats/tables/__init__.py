"""From the rows of tables to an index: which column is what, each value's type, and groups."""
