# ./dev python [ARGUMENTS]
source "$(dirname "$0")/lib/common.sh"

{
  use_build_tools
  use_peers
  build lockstep_cli lockstep_python
} >&2
PYTHONPATH=$build_dir/python${PYTHONPATH:+:$PYTHONPATH} PATH=$build_dir/bin:$peers:$PATH exec "$peers/python" "$@"
