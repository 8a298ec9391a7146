"""Memory-mapped Arrow tables, the cache of derived files, and the identity of source files."""
