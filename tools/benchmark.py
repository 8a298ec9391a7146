#!/usr/bin/env python3
"""Compares catalog with its baselines and peers, in one run. docs/speed.md gives the method."""

from benchmarks.command import main

if __name__ == "__main__":
    main()
