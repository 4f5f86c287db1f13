# Building against a CUDA LibTorch.

# The newest CUDA that both the driver and conda-forge's LibTorch support; nothing without a GPU.
cuda_of_this_machine() {
  local major
  major=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p') || true
  if ((${major:-0} >= 13)); then
    echo 13.0
  elif ((${major:-0} == 12)); then
    echo 12.9
  fi
}

# use_cuda_toolchain VERSION: the build environment, with the LibTorch for that CUDA. No GPU or
# driver is needed.
use_cuda_toolchain() {
  local file=$cache/cuda-$1.yml
  mkdir -p "$cache"
  sed "s/^  - libtorch=.*/  - libtorch[version='>=2.10',build='cuda${1/./}_mkl*']/" \
    "$root/environment.yml" >"$file"
  echo "  - cuda-version=$1" >>"$file"
  CONDA_OVERRIDE_CUDA=$1 use_conda_toolchain "cuda-$1-env" "$file"
}
