# ./dev bench [NAME] [ARGUMENTS]: runs bench/NAME.py, by default compare.py.
source "$(dirname "$0")/lib/common.sh"

name=compare
if [[ ${1:--} != -* ]]; then
  name=$1
  shift
fi

# The programs that each needs besides lockstep.
case $name in
  compare) programs=(char_transformer trainer_overhead default_layout all_reduce lockstep_python) ;;
  growth) programs=(tiny_run all_reduce lockstep_python) ;;
  gpu) programs=(lockstep_python) ;;
  checkpoint_stall | save_cost) programs=(heavy_state) ;;
  image_loader) programs=(image_loader) ;;
  chart | determinism_cost | fine_tune | halving | logger_cost | recovery) programs=() ;;
  *) die "there is no benchmark '$name'" "see docs/performance.md" 2 ;;
esac

use_build_tools
use_peers
build lockstep_cli "${programs[@]}"

data=()
if [[ $name == compare || $name == halving ]]; then
  if get_fashion_mnist; then
    data=(--data-dir "$fashion_mnist")
  else
    warn "Fashion-MNIST is not to be had, so all train on synthetic data"
  fi
fi
jax=()
if [[ $name == compare ]]; then
  if use_jax; then
    jax=(--jax-python "$jax_python")
  else
    warn "JAX is not to be had, so it is left out"
  fi
fi
say "Measuring; keep the machine otherwise idle"
exec "$peers/python" "$root/bench/$name.py" --lockstep "$build_dir/bin/lockstep" \
  "${data[@]}" "${jax[@]}" "$@"
