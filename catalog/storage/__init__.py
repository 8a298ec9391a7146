"""Finds, downloads and memory-maps a dataset's files, and caches what is derived from them."""
