"""Measures any loader the same way, for `catalog bench` and for the benchmark against peers."""
