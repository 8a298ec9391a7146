"""From YAML text to resolved entries. Imports neither torch nor pyarrow, and reads no data."""
