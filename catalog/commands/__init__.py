"""The commands of `catalog`, one module or folder each. `main.py` lists them."""
