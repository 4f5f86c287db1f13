# Building against a CUDA LibTorch.

gpu_support=AUTO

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

# use_cuda_toolchain VERSION: the build environment, with the LibTorch for that CUDA and the headers
# of CUDA and NCCL. No GPU or driver is needed.
use_cuda_toolchain() {
  local file=$cache/cuda-$1.yml package
  mkdir -p "$cache"
  sed "s/^  - libtorch=.*/  - libtorch[version='>=2.10',build='cuda${1/./}_mkl*']/" \
    "$root/environment.yml" >"$file"
  for package in "cuda-version=$1" cuda-cudart-dev cuda-crt-dev_linux-64 nccl \
    libcublas-dev libcusolver-dev libcusparse-dev; do
    echo "  - $package" >>"$file"
  done
  CONDA_OVERRIDE_CUDA=$1 use_conda_toolchain "cuda-$1-env" "$file"
  gpu_support=ON
}

# use_cuda_headers [VERSION]: sets $cuda_headers to the prefixes, each after a semicolon, of those
# headers of that CUDA which PyPI's torch does not bring.
use_cuda_headers() {
  cuda_headers=''
  [[ -n $1 ]] || return 0
  local prefix=$cache/cuda-$1-headers-env crt=crt
  [[ $1 != 12.* ]] || crt=nvcc
  echo "cuda-toolkit[$crt,cccl]==$1.*" >"$prefix.txt"
  keep_up_to_date pip_install "$prefix" "$prefix.txt"
  cuda_headers=$(printf ';%s' "$prefix"/lib/python*/site-packages/nvidia/*)
}
