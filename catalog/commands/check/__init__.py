"""Finds what is wrong with datasets, and summarises them."""
