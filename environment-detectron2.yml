# detectron2 is not on PyPI. `make test-detectron2` builds this into .venv-detectron2.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  # PyPI's pyarrow loads the system's C++ library, after which this torch cannot be imported.
  - pyarrow
  - pip
