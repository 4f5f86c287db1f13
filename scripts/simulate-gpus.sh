# ./dev simulate-gpus N COMMAND...
export LOCKSTEP_CUDA=none # The simulator takes the place of LibTorch's CUDA library.
source "$(dirname "$0")/lib/common.sh"

[[ ${1:-} =~ ^([1-9]|1[0-6])$ && -n ${2:-} ]] ||
  die "give a number of GPUs from 1 to 16, and a command" \
    "use: ./dev simulate-gpus 2 lockstep train --dataset synthetic --max-steps 100" 2
[[ $conda != none ]] ||
  die "the simulator needs conda-forge's LibTorch for CPUs" "install micromamba, mamba or conda"
[[ -z $(cuda_of_this_machine) ]] || build_dir+=-cpu
{
  use_build_tools
  use_peers
  build lockstep_cli lockstep_python simulator
} >&2

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
simulator=$build_dir/tests/simulated-gpus
say "SIMULATED GPUs ($1): everything runs on the CPU, so speed means nothing" >&2
env -u CUDA_VISIBLE_DEVICES "SIMULATED_GPUS=$1" "SIMULATED_GPU_SCRATCH=$scratch" \
  "LD_LIBRARY_PATH=$simulator${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
  "PYTHONPATH=$simulator:$build_dir/python${PYTHONPATH:+:$PYTHONPATH}" \
  "PATH=$build_dir/bin:$peers:$PATH" "${@:2}"
