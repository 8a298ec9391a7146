"""Writes any dataset with images as ViLT-compatible Arrow shards."""
