# The checks of `make lint`, with the tools in .venv. Enable with `.venv/bin/pre-commit install`.
exclude: ^tests/fixtures/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types_or: [python, markdown]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        types: [python]
        exclude: ^tests/
        pass_filenames: false
      - id: layers
        name: import layers
        entry: .venv/bin/lint-imports
        language: system
        files: ^catalog/
        pass_filenames: false
