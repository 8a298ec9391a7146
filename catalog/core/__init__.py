"""Foundations: errors, limits, keyed randomness, cancellation and the native kernel."""
