#!/usr/bin/env python3
"""`catalog list`, as a script: list_datasets.py [PATTERN] [--json] [--count]"""

import sys

from catalog.cli import main

if __name__ == "__main__":
    main(["list", *sys.argv[1:]])
