"""From the rows of text files to an index: which column is what, each value's type, and groups."""
