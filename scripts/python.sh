# ./dev python [ARGUMENTS]
set -euo pipefail

variables=$(bash "$(dirname "$0")/activate.sh")
eval "$variables"
exec python "$@"
