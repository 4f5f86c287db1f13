# ./dev wheel [--python PYTHON] [--output DIR]
source "$(dirname "$0")/lib/common.sh"
source "$root/scripts/lib/wheel_options.sh"
source "$root/scripts/lib/bundle.sh"
source "$root/scripts/lib/bundle_python.sh"

usage_error() { die "$1" "use: ./dev wheel [--python PYTHON] [--output DIR]" 2; }

read_wheel_options "$@"
[[ $conda != none ]] ||
  die "a wheel needs conda-forge's compiler, which builds for glibc $oldest_glibc" \
    "install micromamba, mamba or conda, or use pip install --no-build-isolation ."

if [[ -z $python ]]; then
  keep_up_to_date pip_install "$cache/wheel-env" "$root/scripts/requirements/build.txt"
  python=$cache/wheel-env/bin/python
fi
have "$python" || usage_error "there is no program $python"
python=$(realpath --no-symlinks "$(type -P "$python")") # Before the PATH changes.
torch=$("$python" -I -c 'import importlib.util
print(importlib.util.find_spec("torch").submodule_search_locations[0])' 2>/dev/null) &&
  [[ -d $torch/include/pybind11 && ! -L $torch/lib/libtorch_cpu.so ]] ||
  die "$python has no torch from PyPI" "run: $python -m pip install torch" 2

use_wheel_tools
# CMake keeps what it has found, so each torch has a directory of its own.
build_dir+=/wheel-$(cat - "$torch/version.py" <<<"$torch" | sha256sum | cut -c-8)
mkdir -p "$output"
staging=$(mktemp -d "$(realpath "$output")/.partial.XXXXXX")
trap 'rm -rf "$staging"' EXIT

say "Building for $torch in $build_dir"
PYTHONPATH=$wheel_packages CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) \
  "$python" -m build --wheel --no-isolation --skip-dependency-check --outdir "$staging" \
  "-Cbuild-dir=$build_dir" "-Ccmake.define.CMAKE_PREFIX_PATH=$library_prefix" \
  -Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache "$root"

say "Gathering the libraries"
"$wheel_tools/wheel" unpack --dest "$staging/files" "$staging"/*.whl >/dev/null
files=$(echo "$staging"/files/*)
bundle_python_package "$files/lockstep" "$(echo "$files"/*.dist-info)/licenses"
sed -i "/^Tag:/s/-linux_/-manylinux_${oldest_glibc/./_}_/" "$files"/*.dist-info/WHEEL
rm "$staging"/*.whl
"$wheel_tools/wheel" pack --dest-dir "$staging" "$files" >/dev/null
wheel=$output/$(basename "$staging"/*.whl)
mv "$staging"/*.whl "$wheel"

say "Ready: $wheel ($(du -h "$wheel" | cut -f1))"
