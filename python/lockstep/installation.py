"""Whether the installed torch suits this build, and where it is. Never imports torch."""

import importlib.util
import os
from pathlib import Path

PACKAGE = Path(__file__).parent


def torch_directory() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def mismatch(version: str | None) -> str | None:
    """What is wrong with a torch of this `__version__`, if anything."""
    release = (PACKAGE / "torch-release").read_text().strip()
    if version is None or version.split(".")[:2] != release.split("."):
        installed = f"torch {version}" if version else "no torch"
        return (
            f"this lockstep was built for torch {release}, but {installed} is installed: "
            f"install torch=={release}.*, or build lockstep again for this torch"
        )
    return None


def loader_variables() -> dict[str, str]:
    """What a process needs to load the engine without importing torch.

    The engine looks for torch beside this package, where it is not in a virtual environment that
    inherits torch from the system.
    """
    torch = torch_directory()
    if torch is None or torch.parent == PACKAGE.parent or not (PACKAGE / "lib").is_dir():
        return {}
    path = [str(torch / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, path))}
