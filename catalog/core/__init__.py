"""Foundations: errors, limits, keyed randomness, cancellation and the C extension."""
