"""Shared by the table formats: reads rows in blocks, types their values and builds the index."""
