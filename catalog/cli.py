"""The `catalog` command, also as `python -m catalog.cli`."""

from catalog.commands.main import app, main

__all__ = ["app", "main"]

if __name__ == "__main__":
    main()
