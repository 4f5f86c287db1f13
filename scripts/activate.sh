# eval "$(./dev activate)": gives a shell the program, and a Python with the package.
source "$(dirname "$0")/lib/common.sh"

path=$PATH
{
  use_build_tools
  use_peers
  build lockstep_cli lockstep_python lockstep_image_job
} >&2
printf 'export PATH=%q PYTHONPATH=%q\n' "$build_dir/bin:$peers:$path" \
  "$build_dir/python${PYTHONPATH:+:$PYTHONPATH}"
