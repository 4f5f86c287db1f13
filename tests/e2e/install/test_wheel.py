"""pip installs the Python package, from a wheel or from source, beside a torch from PyPI.

The wheel is for an old torch and the source is built for the newest, so two builds cover both.
"""

import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SGD_MLP, require, require_program, run, summary

pytestmark = pytest.mark.slow

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lockstep"
OLD = "2.11"
SYSTEM_PYTHON = "/usr/bin/python3"

# Hides the directories before "--", and runs what follows it.
HIDING = """
while [ "$1" != -- ]; do [ ! -d "$1" ] || mount -t tmpfs none "$1"; shift; done
shift
exec "$@"
"""

# What manylinux_2_28 lets a wheel ask of the host.
NEWEST_VERSIONS = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}


def make_environment(directory, *requirements):
    """uv links the files from its cache, so one more torch costs neither time nor room."""
    require_program(SYSTEM_PYTHON)
    python, clean = directory / "bin/python", {"env": {"PYTHONPATH": ""}, "timeout": 1800}
    if not (directory / "bin/uv").exists():
        run(SYSTEM_PYTHON, "-m", "venv", directory, **clean).expect(0)
        run(python, "-m", "pip", "install", "uv", **clean).expect(0)
    run(directory / "bin/uv", "pip", "install", "--python", python, *requirements, **clean).expect(
        0
    )
    return directory


def as_user(environment, *command, env=None):
    """Runs it in the virtual environment, with the checkout and its environments out of sight."""
    require(os.geteuid() == 0, "root")
    hiding = ["unshare", "--mount", "sh", "-ec", HIDING, "sh", BUILD, ROOT, CACHE, "--"]
    variables = {"PATH": f"{environment}/bin:/usr/bin:/bin", "PYTHONPATH": ""}
    variables["PYTHONDONTWRITEBYTECODE"] = ""  # Or each rank would compile torch's modules again.
    without_our_compiler = "env -u CC -u CXX -u READELF".split()
    return run(*hiding, *without_our_compiler, *command, env=variables | (env or {}), timeout=3600)


def check_that_it_trains(environment, env=None):
    script = shutil.copy(ROOT / "examples/python/cluster_check.py", ".")
    result = as_user(environment, "python", "-m", "lockstep", script, "--devices", 2, env=env)
    assert sorted(re.findall(r"rank (\d) of 2 is local rank", result.expect(0).out)) == ["0", "1"]
    flags = [*SGD_MLP, "--devices", 2, "--run-dir", "run"]
    as_user(environment, "lockstep", "train", *flags, env=env).expect(0)
    assert (summary("run")["step"], summary("run")["world_size"]) == (20, 2)
    in_python = ["lockstep", "train", "--dataset", "synthetic", "--model-arch", "timm/resnet18"]
    assert "pip install timm" in as_user(environment, *in_python, env=env).expect(2).err


def install_apart(environment, wheel):
    """Installs the wheel in a directory of its own, and returns the variables that find it."""
    as_user(environment, "pip", "install", "--no-deps", "--target", "apart", wheel).expect(0)
    apart = Path("apart").resolve()
    return {"PYTHONPATH": apart, "PATH": f"{apart}/bin:{environment}/bin:/usr/bin:/bin"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    directory = tmp_path_factory.mktemp("home")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def kit(home):
    """The GPU kit, which holds what ./dev wheel makes."""
    if "conda-linux-gnu" not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("only conda-forge's compiler builds for glibc 2.28")
    builder = make_environment(CACHE / f"torch-{OLD}-env", f"torch=={OLD}.*")
    command = [
        ROOT / "dev",
        "gpu-kit",
        "--python",
        builder / "bin/python",
        "--output",
        home / "dist",
    ]
    run(*command, env={"PYTHONPATH": ""}, timeout=3600).expect(0)
    return home / "dist/gpu-kit"


@pytest.fixture(scope="module")
def wheel(kit):
    (file,) = kit.glob("*.whl")
    return file


@pytest.fixture(scope="module")
def old(home, wheel):
    """With the wheel, and the Lightning that it asks for."""
    environment = make_environment(home / "old", f"torch=={OLD}.*")
    as_user(environment, "pip", "install", "--no-compile", wheel).expect(0)
    return environment


@pytest.fixture(scope="module")
def newest(home):
    environment = make_environment(home / "newest", "torch", "numpy", "scikit-build-core")
    return environment


def test_the_wheel_is_small_and_leaves_out_torch_and_libheif(wheel):
    assert wheel.name.startswith("lockstep_trainer-")
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 30e6
    names = zipfile.ZipFile(wheel).namelist()
    assert "lockstep/py.typed" in names
    assert not [name for name in names if re.search(r"/lib(torch|c10|cuda|heif|x265|de265)", name)]


def test_the_wheel_asks_no_more_of_the_host_than_its_tag_says(wheel):
    zipfile.ZipFile(wheel).extractall()
    files = [*Path("lockstep").glob("**/*.so*"), "lockstep/bin/lockstep"]
    needs = run("readelf", "--version-info", "--wide", *files).expect(0).out
    asked = [part for part in needs.split("File: ") if re.match(r"\S+ +Cnt", part)]
    of_host = " ".join(
        part.split("\n\n")[0] for part in asked if "-lockstep.so" not in part.split()[0]
    )
    versions = set(re.findall(r"Name: (GLIBC|GLIBCXX|CXXABI|GCC)_([\d.]+)", of_host))
    assert versions
    for family, version in versions:
        assert tuple(map(int, version.split("."))) <= NEWEST_VERSIONS[family]


def test_the_wheel_trains(old):
    check_that_it_trains(old)


def test_the_wheel_trains_with_a_torch_in_another_directory(old, wheel):
    check_that_it_trains(old, install_apart(old, wheel))


def test_the_gpu_kit_is_small_and_says_what_a_machine_lacks(kit, home, newest):
    assert sum(file.stat().st_size for file in kit.rglob("*")) < 50e6
    assert "lacks lightning, torchvision, pytest" in as_user(newest, kit / "run").expect(1).err
    ready = make_environment(
        home / "ready", f"torch=={OLD}.*", "lightning", "torchvision", "pytest"
    )
    as_user(ready, kit / "run").expect(1)
    report = Path("gpu-report.md").read_text()
    assert "this job asks for 1 GPU a node, but 0 GPUs are visible" in report
    assert report.endswith("FAILED: there is no GPU that lockstep can use.\n")


def test_another_torch_is_refused_in_one_sentence(newest, wheel):
    env = install_apart(newest, wheel)
    for command in (["python", "-m", "lockstep", "--help"], ["lockstep", "--help"]):
        message = as_user(newest, *command, env=env).expect(1).err.splitlines()[-1]
        assert f"this lockstep was built for torch {OLD}, but torch 2." in message


def test_an_isolated_build_names_the_flag(newest, git_url):
    result = as_user(newest, "pip", "install", f"git+{git_url}").expect(1)
    assert "give pip install the flag --no-build-isolation" in result.err
    assert "Traceback" not in result.err


def test_a_missing_library_is_named_with_its_package(newest, git_url):
    hidden = "--config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_yaml-cpp=ON"
    command = ["pip", "wheel", "--no-build-isolation", "--no-deps", hidden, f"git+{git_url}"]
    assert "apt-get install libyaml-cpp-dev\n" in as_user(newest, *command).expect(1).err


def test_a_git_url_builds_and_trains(newest, git_url, home):
    require_program("/usr/bin/ccache")
    (home / "tmp").mkdir()
    # Paths relative to the build are then the same in every run, so ccache can serve them.
    env = {"TMPDIR": home / "tmp", "CCACHE_BASEDIR": home, "CMAKE_CXX_COMPILER_LAUNCHER": "ccache"}
    env |= {"CCACHE_NOHASHDIR": 1, "CMAKE_BUILD_PARALLEL_LEVEL": 2}
    options = ["--no-build-isolation", "--no-compile", "--config-settings=build-dir=build"]
    as_user(newest, "pip", "install", *options, f"git+{git_url}", env=env).expect(0)
    check_that_it_trains(newest)
