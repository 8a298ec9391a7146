"""Presents a dataset to people: its entry, and its records as stored and as mapped."""
