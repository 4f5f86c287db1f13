"""What pip calls: scikit-build-core, for the installed torch, once its needs are checked."""

import importlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

Settings = dict[str, str | list[str]]

# 2.6.2 and 2.6.3 carried malware.
LIGHTNING = ">=2.4,<2.7,!=2.6.2,!=2.6.3"


def _torch_directory() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(
            "error: lockstep is built against the torch that is installed, so install torch and "
            "scikit-build-core first, and give pip install the flag --no-build-isolation."
        )
    return Path(spec.origin).parent


def _scikit_build() -> Any:
    _torch_directory()
    if importlib.util.find_spec("scikit_build_core") is None:
        sys.exit("error: building lockstep needs scikit-build-core: pip install scikit-build-core")
    return importlib.import_module("scikit_build_core.build")


def _check_tools() -> None:
    found = {
        "g++": os.environ.get("CXX") or shutil.which("c++"),
        "cmake": shutil.which("cmake") or importlib.util.find_spec("cmake"),
        "python3-dev": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    if missing := " ".join(package for package in found if not found[package]):
        sys.exit(
            "error: building lockstep needs a C++ compiler, CMake and Python's headers. "
            f"On Debian or Ubuntu: sudo apt-get install {missing}"
        )


def dynamic_metadata(settings: object, project: object) -> dict[str, object]:
    """The version and the dependencies, both of which name torch's minor release."""
    torch = ".".join(importlib.metadata.version("torch").split(".")[:2])
    (version,) = re.findall(r"project\(lockstep VERSION (\S+)", Path("CMakeLists.txt").read_text())
    return {
        "version": f"{version}+torch{torch}",
        # A script may import either package. `lightning` installs the other too, but any release.
        "dependencies": [
            f"torch=={torch}.*",
            "numpy",
            f"lightning{LIGHTNING}",
            f"pytorch-lightning{LIGHTNING}",
        ],
    }


def prepare_metadata_for_build_wheel(directory: str, settings: Settings | None = None) -> str:
    return str(_scikit_build().prepare_metadata_for_build_wheel(directory, settings))


def build_sdist(directory: str, settings: Settings | None = None) -> str:
    return str(_scikit_build().build_sdist(directory, settings))


def build_wheel(
    directory: str, settings: Settings | None = None, metadata: str | None = None
) -> str:
    backend = _scikit_build()
    _check_tools()
    # conda's package keeps LibTorch in the environment's prefix.
    roots = [_torch_directory(), Path(sys.base_prefix)]
    root = next((one for one in roots if (one / "share/cmake/Torch").is_dir()), roots[0])
    ours: Settings = {
        "cmake.define.LOCKSTEP_PYTHON": sys.executable,
        "cmake.define.Torch_DIR": str(root / "share/cmake/Torch"),
    }
    return str(backend.build_wheel(directory, ours | (settings or {}), metadata))
