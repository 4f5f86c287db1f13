# ./dev test [--slow] [PYTEST ARGUMENTS]
source "$(dirname "$0")/lib/common.sh"

slow=false pytest_arguments=()
for argument; do
  if [[ $argument == --slow ]]; then slow=true; else pytest_arguments+=("$argument"); fi
done

# The second line is what tests/testcluster runs.
packages=(dataset-fashion-mnist libopenmpi-dev git chromium zsh
  slurmctld slurmd slurm-client munge iproute2 openmpi-bin)
targets=(all)
if $slow; then
  packages+=(debootstrap python3-dev "${debian_build_packages[@]}") # pip builds with Debian's.
  targets+=(benchmarks)
else
  pytest_arguments=(-m "not slow" "${pytest_arguments[@]}")
fi

use_test_environments() {
  use_peers
  use_tracking_peers
  use_azure_peers
  if $slow; then
    use_horovod
    use_lightning_projects
  fi
}

install_for_tests() {
  apt_install "${packages[@]}" ||
    warn "could not install all of ${packages[*]} (it takes root and apt); some tests cannot run"
  use_test_environments
}

use_build_tools
mkdir -p "$build_dir"
install_for_tests >"$build_dir/test-setup.log" 2>&1 &
installer=$!
trap wait EXIT # Even if the build fails, since an installation cut short may need mending by hand.
build "${targets[@]}"
installed=true
wait "$installer" || installed=false
cat "$build_dir/test-setup.log"
$installed || exit 1
use_test_environments # Now only sets their variables.
build "${targets[@]}" # The Python package, and the MPI plug-in if mpicc is new.

say "Running the unit tests"
ctest --test-dir "$build_dir" --parallel 2 --output-on-failure --no-tests=error

say "Running the end-to-end tests"
cd "$root"
export LOCKSTEP_AZURE_PYTHON=$azure_python LOCKSTEP_HOROVOD_BIN=${horovod:-absent}
export LOCKSTEP_PROJECTS_PYTHON=${projects_python:-absent}
export LOCKSTEP_OLDEST_LIGHTNING_PYTHON=${oldest_lightning_python:-absent}
LOCKSTEP_BUILD_DIR=$build_dir LOCKSTEP_TRACKING_PYTHON=$tracking_python PATH=$peers:$PATH \
  "$peers/pytest" -n 2 --dist loadfile "${pytest_arguments[@]}"
