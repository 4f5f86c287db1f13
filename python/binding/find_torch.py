"""Prints, as a CMake list, this Python's libtorch_python and its pybind11 headers."""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.find_spec("torch")
if spec is None or spec.origin is None:
    sys.exit(f"{sys.executable} has no torch; install it first")
torch = Path(spec.origin).parent
# PyPI's wheel carries the headers. conda's package leaves them to the environment.
headers = (
    torch / "include" if (torch / "include/pybind11").is_dir() else Path(sys.prefix, "include")
)
print(f"{(torch / 'lib/libtorch_python.so').resolve()};{headers}")
