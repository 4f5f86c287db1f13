# The tools that the commands need, kept under $cache. They come from conda-forge where there is a
# conda of any kind, else from PyPI and the distribution. LOCKSTEP_CONDA names one, or is "none".

conda=${LOCKSTEP_CONDA:-$(type -P micromamba || type -P mamba || type -P conda ||
  echo "${MAMBA_EXE:-${CONDA_EXE:-none}}")}

# Without conda. Keep in step with environment.yml.
debian_build_packages=(g++ cmake ninja-build ccache mold python3-venv libfmt-dev libutfcpp-dev
  nlohmann-json3-dev libyaml-cpp-dev libcurl4-openssl-dev zlib1g-dev libssl-dev libgtest-dev
  libgmock-dev librapidcheck-dev libjpeg-dev libpng-dev libtiff-dev libwebp-dev libgif-dev
  libheif-dev libutf8proc-dev libzip-dev)

# keep_up_to_date INSTALLER PREFIX FILE: runs INSTALLER PREFIX FILE, unless PREFIX already holds
# what FILE now lists.
keep_up_to_date() (
  installer=$1 prefix=$2 file=$3
  stamp=$prefix/.lockstep-$(basename "$file")
  mkdir -p "$cache"
  exec 9>"$prefix.lock"
  flock 9
  cmp -s "$file" "$stamp" && return
  say "Installing ${file#"$root"/} in $prefix"
  "$installer" "$prefix" "$file" ||
    die "could not install what $file lists" "mend the fault above, or delete $prefix, and try again"
  cp "$file" "$stamp"
)

conda_install() {
  local action=(env create)
  if [[ -d $1/conda-meta ]]; then
    if [[ $conda == *micromamba ]]; then action=(install); else action=(env update); fi
  fi
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$conda" "${action[@]}" --quiet --prefix "$1" --file "$2"
}

pip_install() {
  [[ -x $1/bin/pip ]] || python3 -m venv "$1" || return
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
}

# use_conda_toolchain NAME FILE: the compiler, CMake and all libraries of that environment.
use_conda_toolchain() {
  keep_up_to_date conda_install "$cache/$1" "$2"
  library_prefix=$cache/$1
  local tool=$library_prefix/bin/x86_64-conda-linux-gnu
  export PATH=$library_prefix/bin:$PATH CC=$tool-gcc CXX=$tool-g++ READELF=$tool-readelf
  warnings_are_errors=ON # Safe with a pinned compiler.
}

# Sets $CXX, $library_prefix and $warnings_are_errors, and puts CMake and Ninja on the PATH.
use_build_tools() {
  local cuda=${LOCKSTEP_CUDA:-$(cuda_of_this_machine)}
  if [[ $conda != none && ${cuda:-none} != none ]]; then
    use_cuda_toolchain "$cuda"
    return
  elif [[ $conda != none ]]; then
    use_conda_toolchain build-env "$root/environment.yml"
    return
  fi
  if ! have apt-get; then
    warn "found neither conda nor apt; the packages that docs/install.md lists must be installed"
  elif ! apt_install "${debian_build_packages[@]}"; then
    die "some of the packages that the build needs are missing" \
      "install micromamba, or run: sudo apt-get install ${debian_build_packages[*]}"
  fi
  keep_up_to_date pip_install "$cache/wheel-env" "$root/scripts/requirements/build.txt"
  library_prefix=$("$cache/wheel-env/bin/python" -c \
    'import sysconfig; print(sysconfig.get_path("platlib"))')/torch
  export CXX=${CXX:-g++}
  warnings_are_errors=OFF
}

# The build environment without its LibTorch, whose headers would hide those of a Python's torch.
# Sets $wheel_tools to the bin directory, and $wheel_packages to the modules, of Python's build tools.
use_wheel_tools() {
  keep_up_to_date pip_install "$cache/wheel-tools-env" "$root/scripts/requirements/wheel.txt"
  wheel_tools=$cache/wheel-tools-env/bin
  wheel_packages=$(echo "$cache"/wheel-tools-env/lib/python*/site-packages)
  grep -vE '^  - (libtorch|gtest|gmock|rapidcheck)' "$root/environment.yml" >"$cache/wheel-build.yml"
  use_conda_toolchain wheel-build-env "$cache/wheel-build.yml"
}

# Sets $peers to the bin directory with Python, PyTorch, Lightning, pytest and mypy.
use_peers() {
  if [[ $conda != none ]]; then
    keep_up_to_date conda_install "$cache/peers-env" "$root/tests/environment.yml"
    peers=$cache/peers-env/bin
  else
    keep_up_to_date pip_install "$cache/wheel-env" "$root/scripts/requirements/peers.txt"
    peers=$cache/wheel-env/bin
  fi
}

# Sets $tracking_python to a Python with MLflow, TensorBoard and pandas. Call use_peers first.
use_tracking_peers() {
  PATH=$peers:$PATH keep_up_to_date pip_install "$cache/tracking-env" \
    "$root/scripts/requirements/tracking.txt"
  tracking_python=$cache/tracking-env/bin/python
}

# Sets $azure_python to a Python with Microsoft's azure-ai-ml. Call use_peers first.
use_azure_peers() {
  PATH=$peers:$PATH keep_up_to_date pip_install "$cache/azure-env" \
    "$root/scripts/requirements/azure.txt"
  azure_python=$cache/azure-env/bin/python
}

# Sets $jax_python to a Python with JAX, or fails if that cannot be had. Call use_peers first.
use_jax() {
  PATH=$peers:$PATH keep_up_to_date pip_install "$cache/jax-env" \
    "$root/scripts/requirements/jax.txt" || return
  jax_python=$cache/jax-env/bin/python
}

# Adds what FILE lists to the peers' packages, in an environment of its own.
pip_install_over_peers() {
  [[ -x $1/bin/pip ]] || "$peers/python" -m venv --system-site-packages "$1" || return
  pip_install "$@"
}

# Sets $projects_python to a Python with libraries that are built on Lightning, and
# $oldest_lightning_python to one with its oldest supported release. Call use_peers first.
use_lightning_projects() {
  local name
  for name in projects oldest-lightning; do
    keep_up_to_date pip_install_over_peers "$cache/$name-env" "$root/scripts/requirements/$name.txt"
  done
  projects_python=$cache/projects-env/bin/python
  oldest_lightning_python=$cache/oldest-lightning-env/bin/python
}

# Sets $horovod to the bin directory with horovodrun. PyPI has no build of it.
use_horovod() {
  horovod=$cache/horovod-env/bin
  [[ $conda == none ]] ||
    keep_up_to_date conda_install "$cache/horovod-env" "$root/tests/horovod-environment.yml"
}

# Sets $linters to the bin directory with clang-format, clang-tidy, shellcheck and ruff.
use_linters() {
  if [[ $conda != none ]]; then
    keep_up_to_date conda_install "$cache/lint-env" "$root/scripts/lint-environment.yml"
    linters=$cache/lint-env/bin
  else
    keep_up_to_date pip_install "$cache/wheel-env" "$root/scripts/requirements/lint.txt"
    linters=$cache/wheel-env/bin
  fi
}
