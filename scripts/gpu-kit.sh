# ./dev gpu-kit [--python PYTHON] [--output DIR]
source "$(dirname "$0")/lib/common.sh"
source "$root/scripts/lib/wheel_options.sh"

usage_error() { die "$1" "use: ./dev gpu-kit [--python PYTHON] [--output DIR]" 2; }

read_wheel_options "$@"

kit=$output/gpu-kit
[[ ! -e $kit || -e $kit/check_gpu.py ]] ||
  die "$kit exists and is not a GPU kit" "move it away, or choose another --output" 2
if [[ -z $python ]]; then
  use_peers
  PATH=$peers:$PATH keep_up_to_date pip_install "$cache/gpu-kit-env" \
    "$root/scripts/requirements/gpu-kit.txt"
  python=$cache/gpu-kit-env/bin/python
fi
mkdir -p "$output"
staging=$(mktemp -d "$(realpath "$output")/.partial.XXXXXX")
trap 'rm -rf "$staging"' EXIT
mkdir "$staging/kit"

"$root/dev" wheel --python "$python" --output "$staging/kit"
say "Gathering the tests and the benchmark"
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
  --target "$staging/kit/packages" --requirement "$root/scripts/requirements/gpu-kit-tools.txt"
cp "$root"/scripts/gpu_kit/{run,check_gpu.py} "$staging/kit"
(cd "$root" && cp --parents --target-directory="$staging/kit" LICENSE pyproject.toml \
  tests/e2e/{conftest.py,gpu/test_gpu.py,gpu/scripts/classifier.py} \
  tests/e2e/support/{colour_folders,gpus,harness}.py bench/gpu.py bench/{lib,peers}/*.py)
if [[ -e $kit/gpu-report.md ]]; then mv "$kit/gpu-report.md" "$staging/kit"; fi
rm -rf "$kit"
mv "$staging/kit" "$kit"

say "Ready: $kit ($(du -sh "$kit" | cut -f1))"
echo "Copy it to the machine with the GPU, and start its run there."
