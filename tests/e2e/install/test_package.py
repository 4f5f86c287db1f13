"""What `./dev package` makes needs nothing from the machine that it was made on."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, LOCKSTEP, ROOT, SGD_MLP, require, require_program, run, summary, train

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lockstep"

# Makes $1 the root, with the package $2 at /opt/moved and $3 at /mnt, and runs the rest there.
IN_BARE_ROOT = """
root=$1
mkdir -p "$root/opt/moved"
mount --bind "$2" "$root/opt/moved"
mount --bind "$3" "$root/mnt"
mount --rbind /proc "$root/proc"
mount --rbind /dev "$root/dev"
shift 3
exec env -i "$(command -v chroot)" "$root" "$@"
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if "conda-linux-gnu" not in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("only conda-forge's compiler builds for glibc 2.28")
    directory = tmp_path_factory.mktemp("package")
    run(ROOT / "dev", "package", "--output", directory, LOCKSTEP, timeout=600).expect(0)
    yield (directory / "lockstep").rename(directory / "moved")
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def bare_root():
    """A minimal Debian of this machine's release, from the mirror that apt uses. Made once."""
    require(os.geteuid() == 0, "root")
    require_program("debootstrap")
    root = CACHE / "bare-root"
    if not root.exists():
        sources = run("apt-get", "indextargets", "--format", "$(RELEASE) $(REPO_URI)").expect(0)
        suite, mirror = min(line.split() for line in sources.out.splitlines() if "debian" in line)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as staging:
            # In a mount namespace, so that a failure leaves nothing mounted there.
            debootstrap = ["unshare", "--mount", "debootstrap", "--variant=minbase"]
            run(*debootstrap, suite, f"{staging}/root", mirror, timeout=900).expect(0)
            os.rename(f"{staging}/root", root)
    return root


@pytest.mark.slow
def test_it_trains_in_a_bare_root_to_the_same_weights(package, bare_root, tmp_path):
    inside = ["unshare", "--mount", "sh", "-ec", IN_BARE_ROOT, "sh", bare_root, package, tmp_path]
    flags = [*SGD_MLP, "--devices", 2]
    run(*inside, "/opt/moved/bin/lockstep", "train", *flags, "--run-dir", "/mnt/bare").expect(0)
    assert summary("bare")["world_size"] == 2
    assert summary("bare")["weights_sha256"] == train("here", *flags)["weights_sha256"]


def test_it_trains_with_the_kernels_for_avx2(package):
    avx2 = {"MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    command = [package / "bin/lockstep", "train", *SGD_MLP, "--run-dir", "run"]
    run(*command, env=avx2 | {"ATEN_CPU_CAPABILITY": "avx2"}).expect(0)
    assert summary("run")["step"] == 20
    assert list(package.glob("lib/libmkl_avx2.so*"))


def test_it_ignores_the_libraries_of_a_clusters_modules(package, tmp_path):
    for name in ("libstdc++.so.6", "libtorch_cpu.so", "liblockstep.so"):
        (tmp_path / name).write_text("some other build")
    run(package / "bin/lockstep", "--version", env={"LD_LIBRARY_PATH": tmp_path}).expect(0)


def test_it_needs_no_glibc_after_2_28(package):
    files = [package / "bin/lockstep", *(package / "lib").iterdir()]
    needs = run("readelf", "--version-info", "--wide", *files).expect(0).out
    assert 17 <= max(int(minor) for minor in re.findall(r"Name: GLIBC_2\.(\d+)", needs)) <= 28


def test_it_has_the_mpi_plugin_but_leaves_mpi_glibc_and_libheif_to_the_host(package):
    names = {file.name for file in (package / "lib").iterdir()}
    assert not [
        name for name in names if re.match(r"lib(c|m|mpi|open-pal|heif|x265|de265)\.so", name)
    ]
    assert {"liblockstep.so", "liblockstep_jobs.so", "liblockstep_vision.so"} <= names
    require((BUILD / "lib/liblockstep_mpi.so").exists(), "the MPI plug-in")
    assert "liblockstep_mpi.so" in names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cuda", "latest"], "a version such as 13.0, not 'latest'"),
        (["--cuda"], "--cuda needs a value"),
        (["nowhere"], "nowhere is neither a file nor a CMake project"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    assert message in run(ROOT / "dev", "package", *arguments).expect(2).err
