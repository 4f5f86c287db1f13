"""Tests and times lockstep on this machine's GPU, in under eight minutes, and writes one report."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

KIT = Path(__file__).resolve().parent
MOST_SECONDS, MOST_FOR_TESTS = 460, 230
NEEDED = ("torch", "lightning", "torchvision", "pytest")


class Report:
    """Written as it grows, so that a run that is cut short leaves what it had."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.write_text("# lockstep on this GPU\n")

    def add(self, title: str, text: str, *, as_code: bool = True) -> None:
        text = text.strip()
        print(f"\n==> {title}\n{text}", flush=True)
        with self.path.open("a") as file:
            file.write(f"\n## {title}\n\n" + (f"````\n{text}\n````\n" if as_code else f"{text}\n"))


def check_python(wheel: Path) -> None:
    (torch, python), *_ = re.findall(r"torch(\d+\.\d+)-cp3(\d+)-", wheel.name)
    remedy = (
        f"name in PYTHON a Python 3.{python} with torch {torch}, Lightning, torchvision and pytest"
    )
    if sys.version_info[:2] != (3, int(python)):
        sys.exit(f"error: {sys.executable} is Python {sys.version.split()[0]}\n  fix: {remedy}")
    if missing := [name for name in NEEDED if importlib.util.find_spec(name) is None]:
        sys.exit(f"error: {sys.executable} lacks {', '.join(missing)}\n  fix: {remedy}")
    if not (found := importlib.metadata.version("torch")).startswith(f"{torch}."):
        sys.exit(f"error: {sys.executable} has torch {found}\n  fix: {remedy}")


def unpack(wheel: Path, build: Path) -> dict[str, str]:
    """Lays the wheel out as the tests expect a build, and returns the variables that find it."""
    zipfile.ZipFile(wheel).extractall(build / "python")
    shutil.copytree(KIT / "packages", build / "python", dirs_exist_ok=True)
    program = build / "python/lockstep/bin/lockstep"
    program.chmod(0o755)
    (build / "bin").mkdir()
    (build / "bin/lockstep").symlink_to(program)
    libraries = [str(importlib.metadata.distribution("torch").locate_file("torch/lib"))]
    libraries += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return {
        "CI": "true",  # A test that cannot run then fails, and is not skipped.
        "LOCKSTEP_BUILD_DIR": str(build),
        "PYTHONPATH": str(build / "python"),
        "PYTHONPYCACHEPREFIX": str(build / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "LD_LIBRARY_PATH": ":".join(libraries),
    }


def run(command: list[object], seconds: float, directory: Path) -> tuple[bool, str]:
    """Whether it succeeded in time, and what it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            list(map(str, command)), cwd=directory, stdout=log, stderr=log, start_new_session=True
        )
        try:
            process.wait(seconds)
            late = ""
        except subprocess.TimeoutExpired:
            late = f"\nStopped after {seconds:.0f} s."
        finally:
            if process.poll() is None:
                # Interrupted, pytest and the benchmark end what they have started.
                os.killpg(process.pid, signal.SIGINT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return process.wait() == 0 and not late, log.read() + late


def check(report: Report, build: Path) -> str | None:
    """What went wrong, if anything."""
    deadline = time.monotonic() + MOST_SECONDS
    lockstep = build / "bin/lockstep"
    facts = [f"{name} {importlib.metadata.version(name)}" for name in NEEDED]
    if shutil.which("nvidia-smi"):
        facts.append(
            run(
                ["nvidia-smi", "--query-gpu=name,driver_version,memory.total", "--format=csv"],
                15,
                build,
            )[1]
        )
    report.add("The machine", "\n".join(facts))

    step = "train --dataset synthetic --max-steps 1 --limit-val-batches 0 --devices 1".split()
    for accelerator, problem in (
        ("cpu", "lockstep does not run here"),
        ("gpu", "there is no GPU that lockstep can use"),
    ):
        works, output = run(
            [lockstep, *step, "--accelerator", accelerator, "--run-dir", accelerator], 45, build
        )
        report.add(f"One step on the {accelerator.upper()}", output)
        if not works:
            return problem

    workers = max(min(len(os.sched_getaffinity(0)) // 2, 6), 2)
    pytest: list[object] = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n",
        workers,
        "-k",
        "not (script and zero)",  # Starting Python so often would take too long.
        "--tb=short",
    ]
    pytest += ["-p", "no:cacheprovider", "--basetemp", build / "tests", "tests/e2e/gpu"]
    passed, output = run(pytest, MOST_FOR_TESTS, KIT)
    report.add("Tests", output)
    is_late = output.endswith(f"Stopped after {MOST_FOR_TESTS} s.")

    left = deadline - time.monotonic() - 10
    bench: list[object] = [
        sys.executable,
        KIT / "bench/gpu.py",
        "--lockstep",
        lockstep,
        "--seconds",
        left - 10,
    ]
    measured, output = run(bench, left, build)
    report.add("Speed", output, as_code=False)
    if not passed:
        return "the tests ran out of time" if is_late else "some tests failed"
    return None if measured else "the benchmark failed"


def main() -> None:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "--report", type=Path, default=Path("gpu-report.md"), help="default: %(default)s"
    )
    path = parser.parse_args().report
    (wheel,) = KIT.glob("*.whl")
    check_python(wheel)
    try:
        report = Report(path)
    except OSError as error:
        sys.exit(f"error: cannot write {path}: {error.strerror}\n  fix: choose another --report")
    with tempfile.TemporaryDirectory(prefix="lockstep-gpu-kit-") as name:
        os.environ.update(unpack(wheel, Path(name)))
        problem = check(report, Path(name))
    verdict = f"FAILED: {problem}." if problem else "All tests passed."
    report.add("Result", verdict, as_code=False)
    print(f"The report is {path}.")
    sys.exit(1 if problem else 0)


if __name__ == "__main__":
    main()
