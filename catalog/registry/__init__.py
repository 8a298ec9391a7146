"""Names and their entries, on the two global catalogs."""
