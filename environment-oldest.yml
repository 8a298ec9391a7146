# The oldest Python and torch that pyproject.toml admits; conda-forge has small CPU builds of them.
# `make test-oldest` builds this into .venv-oldest, and uv adds the rest at its lower bounds.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch=2.6.0=cpu*
  - torchvision=0.21.0=cpu*
  - pip
  # pip would download hundreds of releases of boto3 before it found one that fits.
  - uv
