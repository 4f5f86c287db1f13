"""A project outside the checkout gets lockstep by find_package or FetchContent, and trains."""

import json
import re
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import BUILD, ROOT, SGD_MLP, metric_rows, require_program, run, summary

# The same compiler and flags as the build under test. The linker is left at its default, which is
# stricter than mold.
INHERITED = re.compile(
    r"CMAKE_(BUILD_TYPE|CXX_COMPILER|CXX_COMPILER_LAUNCHER|CXX_FLAGS|CXX_FLAGS_RELEASE"
    r"|PREFIX_PATH):|LOCKSTEP_WERROR:"
)

PARTS = """
cmake_minimum_required(VERSION 3.25)
project(parts LANGUAGES CXX)
find_package(lockstep REQUIRED)
add_library(object OBJECT submit_job.cpp)
target_link_libraries(object PRIVATE lockstep::core)
foreach(library jobs lockstep)
  add_executable(with_${library} $<TARGET_OBJECTS:object>)
  target_link_libraries(with_${library} PRIVATE lockstep::${library})
endforeach()
"""


def configure(source, directory, *options):
    cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
    inherited = [f"-D{line}" for line in cache if INHERITED.match(line)]
    return run("cmake", "-G", "Ninja", "-S", source, "-B", directory, *inherited, *options)


def compile_commands(directory):
    return json.loads((directory / "compile_commands.json").read_text())


def libraries_of(program):
    """The names of all that it loads, without `lib` and `.so`."""
    return set(re.findall(r"lib(\S+?)\.so\S* =>", run("ldd", program).expect(0).out))


def build_and_train(directory):
    run("cmake", "--build", directory, "-j2", "-t", "regressor", timeout=1800).expect(0)
    run(directory / "regressor", "--devices", 2, "--seed", 1, "--run-dir", "run").expect(0)
    assert summary("run")["status"] == "finished"
    assert summary("run")["world_size"] == 2
    losses = [float(row["train_loss"]) for row in metric_rows("run") if row["train_loss"]]
    assert losses[-1] < losses[0]
    loaded = libraries_of(directory / "regressor")
    assert "lockstep" in loaded
    assert not loaded & {"lockstep_jobs", "lockstep_vision", "jpeg", "png16", "tiff", "webp", "gif"}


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


def test_the_installed_program_trains_on_its_own_libraries(installed):
    program = installed / "bin/lockstep"
    libraries = re.findall(r"liblockstep\w*\.so => (\S+)", run("ldd", program).expect(0).out)
    assert [Path(file).resolve().is_relative_to(installed) for file in libraries] == [True] * 3
    run(program, "train", *SGD_MLP, "--devices", 2, "--run-dir", "run").expect(0)
    assert summary("run")["step"] == 20


def test_the_mpi_plugin_is_installed_with_its_source(installed):
    assert (installed / "share/lockstep/mpi_plugin/mpi_plugin.c").is_file()
    built = [file.name for file in (BUILD / "lib").glob("liblockstep*.so")]
    assert sorted(file.name for file in installed.glob("lib*/*.so")) == sorted(built)


def test_find_package(installed, project):
    options = [f"-Dlockstep_ROOT={installed}", "-DCMAKE_CXX_FLAGS_RELEASE=-O0"]
    configure(project, project / "build", *options).expect(0)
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


def test_find_package_refuses_a_compiler_with_an_older_cpp_library(installed, project):
    if "conda-linux-gnu" not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("lockstep was built with the system's compiler")
    require_program("/usr/bin/g++")
    if int(run("/usr/bin/g++", "-dumpversion").expect(0).out.split(".")[0]) >= 14:
        pytest.skip("the system's compiler is as recent as conda-forge's")
    options = [f"-Dlockstep_ROOT={installed}", "-DCMAKE_CXX_COMPILER=/usr/bin/g++"]
    message = " ".join(configure(project, project / "build", *options).expect(1).err.split())
    assert re.search(r"/usr/bin/g\+\+ \(GNU [\d.]+\) is too old .* lacks .*GLIBCXX_3", message)
    assert re.search(r"-DCMAKE_CXX_COMPILER=\S+conda-linux-gnu-g\+\+", message)


def test_a_program_that_submits_jobs_loads_no_image_code(installed, tmp_path):
    shutil.copy(ROOT / "examples/submit_job.cpp", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(PARTS)
    configure(tmp_path, "build", f"-Dlockstep_ROOT={installed}").expect(0)
    run("cmake", "--build", "build", timeout=600).expect(0)
    for program in ("build/with_jobs", "build/with_lockstep"):
        assert {"lockstep", "lockstep_jobs"} <= libraries_of(program)
        assert "lockstep_vision" not in libraries_of(program)
        assert run(program, "local", "sh", "-c", "exit 5").status == 5


def test_it_configures_without_any_optional_library(tmp_path):
    packages = ["CURL", "JPEG", "PNG", "TIFF", "GIF"]
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in packages]
    hidden += [f"-DLOCKSTEP_{name}_INCLUDE_DIR=" for name in ("WEBP", "HEIF", "UTF8PROC")]
    result = configure(ROOT, tmp_path, *hidden, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON").expect(0)
    for name in ("libcurl", "utf8proc", "jpeg", "png", "tiff", "gif", "webp", "heif"):
        assert name in result.err
    built = {Path(command["file"]) for command in compile_commands(tmp_path)}
    assert set(ROOT.glob("src/**/missing/*.cpp")) <= built


@pytest.mark.slow
def test_fetch_content(git_url, project):
    configure(project, project / "build", f"-DLOCKSTEP_GIT_URL={git_url}").expect(0)
    build_and_train(project / "build")


@pytest.mark.slow
def test_each_source_includes_what_it_needs(tmp_path):
    """In the usual build, a folder's sources are one file and may lean on each other's includes."""
    options = ["-DLOCKSTEP_UNITY=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    configure(ROOT, tmp_path, *options, "-DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON").expect(0)

    def complaint(command):
        words = [*shlex.split(command["command"]), "-fsyntax-only"]
        result = run(*words, cwd=command["directory"], timeout=600)
        return result.err if result.status else ""

    commands = [one for one in compile_commands(tmp_path) if one["file"].startswith(f"{ROOT}/src")]
    assert len(commands) > 200
    with ThreadPoolExecutor(2) as pool:
        complaints = "".join(pool.map(complaint, commands))
    assert not complaints, complaints
