# The real peers that tests and benchmarks run against. mypy is here to see their types.
name: lockstep-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13.*=cpu_mkl*
  - lightning
  - torchvision
  - timm
  - transformers
  - pillow
  - scikit-image # For the photographs that it ships.
  - safetensors
  - numpy
  - pytest
  - pytest-xdist
  - psutil
  - mypy=1.20
