"""Measures loaders, for `catalog bench` and for the benchmark against other libraries."""
