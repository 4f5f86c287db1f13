"""A project outside the checkout gets lockstep by find_package or FetchContent, and trains."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SGD_MLP, metric_rows, run, summary

# The same compiler and flags as the build under test, so that ccache already holds the results.
# The linker is left at its default, which is stricter than mold.
INHERITED = re.compile(
    r"CMAKE_(BUILD_TYPE|CXX_COMPILER|CXX_COMPILER_LAUNCHER|CXX_FLAGS|CXX_FLAGS_RELEASE"
    r"|PREFIX_PATH):|LOCKSTEP_WERROR:"
)


def configure(source, directory, *options):
    cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
    inherited = [f"-D{line}" for line in cache if INHERITED.match(line)]
    return run("cmake", "-G", "Ninja", "-S", source, "-B", directory, *inherited, *options)


def build_and_train(directory, env=None):
    run("cmake", "--build", directory, "-j2", "-t", "regressor", env=env, timeout=1800).expect(0)
    run(directory / "regressor", "--devices", 2, "--run-dir", "run").expect(0)
    assert summary("run")["status"] == "finished"
    assert summary("run")["world_size"] == 2
    losses = [float(row["train_loss"]) for row in metric_rows("run") if row["train_loss"]]
    assert losses[-1] < losses[0]


@pytest.fixture
def project(tmp_path):
    directory = shutil.copytree(ROOT / "tests/consumer", tmp_path / "project")
    shutil.copy(ROOT / "examples/regressor.cpp", directory)
    return directory


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """CPack's archive, unpacked in a place that it was not made for."""
    directory = tmp_path_factory.mktemp("archive")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", directory).expect(0)
    (archive,) = directory.glob("lockstep-*.tar.gz")
    run("tar", "-xf", archive, "-C", directory).expect(0)
    return directory / archive.name.removesuffix(".tar.gz")


@pytest.fixture
def git_url(tmp_path):
    """A repository of the working tree as it is now, committed or not."""
    repository = tmp_path / "repository.git"
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    isolated = {"env": {"GIT_CONFIG_GLOBAL": os.devnull}, "cwd": ROOT}
    run("git", "init", "--bare", "--initial-branch=main", repository).expect(0)
    run(*git, "add", "--all", **isolated).expect(0)
    run(*git, *author, "commit", "--message=Snapshot", **isolated).expect(0)
    return f"file://{repository}"


def test_the_installed_program_trains_on_its_own_library(installed):
    program = installed / "bin/lockstep"
    library = re.search(r"liblockstep\.so => (\S+)", run("ldd", program).expect(0).out)[1]
    assert Path(library).resolve().is_relative_to(installed)
    run(program, "train", *SGD_MLP, "--devices", 2, "--run-dir", "run").expect(0)
    assert summary("run")["step"] == 20


def test_the_mpi_plugin_is_installed_with_its_source(installed):
    assert (installed / "share/lockstep/mpi_plugin/mpi_plugin.c").is_file()
    built = [file.name for file in (BUILD / "lib").glob("liblockstep*.so")]
    assert sorted(file.name for file in installed.glob("lib*/*.so")) == sorted(built)


def test_find_package(installed, project):
    configure(project, project / "build", f"-Dlockstep_ROOT={installed}").expect(0)
    build_and_train(project / "build")


def test_find_package_refuses_another_libtorch(installed, project, tmp_path):
    torch_dir = tmp_path / "libtorch/share/cmake/Torch"
    headers = tmp_path / "libtorch/include/torch/csrc/api/include/torch"
    torch_dir.mkdir(parents=True)
    headers.mkdir(parents=True)
    (headers / "version.h").touch()
    (torch_dir / "TorchConfigVersion.cmake").write_text('set(PACKAGE_VERSION "9.1.0")')
    options = [f"-Dlockstep_ROOT={installed}", f"-DTorch_DIR={torch_dir}"]
    message = " ".join(configure(project, project / "build", *options).expect(1).err.split())
    assert "lockstep was built with LibTorch 2." in message
    assert "holds 9.1" in message


def test_fetch_content(git_url, project):
    url = f"-DLOCKSTEP_GIT_URL={git_url}"
    configure(project, project / "fetch", url).expect(0)
    # Building inside the clone gives its files the relative paths under which ccache knows them.
    clone = project / "fetch/_deps/lockstep-src"
    configure(project, clone / "build", url, f"-DFETCHCONTENT_SOURCE_DIR_LOCKSTEP={clone}").expect(
        0
    )
    build_and_train(clone / "build", env={"CCACHE_BASEDIR": clone})
