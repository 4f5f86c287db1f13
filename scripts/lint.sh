# ./dev lint [PATHS]: runs every check, then fails if any did.
source "$(dirname "$0")/lib/common.sh"

paths=()
for path; do
  [[ -e $path ]] || die "there is no $path" "name files or directories of this checkout" 2
  paths+=("$(realpath --relative-to="$root" "$path")")
done
cd "$root"

# The files among $paths, or else in the checkout, whose names match a regular expression.
files_matching() {
  git ls-files --cached --others --exclude-standard -- "${paths[@]}" | grep -E "$1" |
    while IFS= read -r file; do [[ ! -f $file ]] || echo "$file"; done
}

failed=()
# check NAME PATTERN COMMAND...: gives COMMAND the files that match, if there are any.
check() {
  local files
  mapfile -t files < <(files_matching "$2")
  ((${#files[@]})) || return 0
  say "$1"
  "${@:3}" "${files[@]}" || failed+=("$1")
}

# The sources that are checked for this file. For a header they are those of its folder or, if it has
# none, those that include it.
sources_for() {
  if [[ $1 != *.h ]]; then
    echo "$1"
  else
    compgen -G "${1%/*}/*.cpp" ||
      git grep --untracked -lE "^#include .*[/\"]${1##*/}[>\"]" -- '*.cpp' || true
  fi
}

# Each line is a file that the build compiles and, after a tab, a source that it is or includes.
unit_sources() {
  local unit
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' "$tidy_dir/compile_commands.json" | sort -u |
    while IFS= read -r unit; do
      if [[ $unit == "$tidy_dir"/*/[Uu]nity/* ]]; then
        sed -n 's/^#include "\(.*\)".*/\1/p' "$unit" | sed -e "s|^binding/|$root/python/&|" -e "s|^[^/]|$root/src/&|"
      else
        echo "$unit"
      fi | awk -v unit="$unit" '{ print unit "\t" $0 }'
    done
}

# The compiled files, mostly unity groups, that hold these files: one for each.
units_holding() {
  local file
  for file; do sources_for "$file"; done | sed "s|^|$root/|" |
    awk -F '\t' 'FILENAME == "-" { wanted[$0]; next } $2 in wanted { print $1; delete wanted[$2] }' \
      - <(unit_sources) | uniq
}

# run_clang_tidy [OPTION]...: on each file that standard input lists. Findings name a wing's files by
# their paths in src/, not through the build's links to them.
run_clang_tidy() {
  xargs --no-run-if-empty --delimiter='\n' --max-args=1 --max-procs="$(job_count)" \
    "$linters/clang-tidy" --quiet -p "$tidy_dir" --config-file=.clang-tidy \
    --extra-arg="--sysroot=${sysroot:-/}" "$@" | sed -E 's|^[^:]*/lockstep-wings/[a-z]+/|src/|'
}

# precompile NAME HEADERS...: Clang's own precompiled header, $tidy_dir/NAME.pch. The libraries'
# function bodies are left out, as clangd leaves them out: walking them would double the time.
precompile() {
  printf '#include <%s>\n' "${@:2}" >"$tidy_dir/$1.h"
  "$linters/clang++-22" -ccc-install-dir "$library_prefix/bin" --target="$("$CXX" -dumpmachine)" \
    --sysroot="$sysroot" -std=gnu++20 -O2 -DNDEBUG -fPIC -DUSE_C10D_GLOO -DUSE_DISTRIBUTED \
    -isystem "$library_prefix/include" -isystem "$library_prefix/include/torch/csrc/api/include" \
    -fpch-instantiate-templates -Xclang -skip-function-bodies \
    -x c++-header "$tidy_dir/$1.h" -o "$tidy_dir/$1.pch"
}

# compiled_with PATTERN: the files whose compile commands match it.
compiled_with() {
  grep -E "^ *\"command\": .*($1)" "$tidy_dir/compile_commands.json" | sed 's/.* -c \(.*\)",$/\1/'
}

# Parsing the libraries' headers would take most of the time, so they are parsed once.
run_clang_tidy_precompiled() {
  local units=$1 status=0 odd heavy light name
  local common=(algorithm chrono filesystem functional map mutex set thread fmt/format.h
    nlohmann/json.hpp)
  # These flags do not go with the precompiled headers.
  odd=$(compiled_with '-mavx|-fno-math-errno|-ffp-contract|-fsanitize' | grep -Fx "$units")
  heavy=$(compiled_with torch/csrc/api | grep -Fx "$units" | grep -vFx "$odd")
  light=$(grep -vFx -e "$odd" -e "$heavy" <<<"$units")

  [[ -z $heavy ]] || precompile heavy "${common[@]}" torch/torch.h &
  [[ -z $light ]] || precompile light "${common[@]}"
  printf %s "$odd" | run_clang_tidy || status=1
  for name in light heavy; do
    [[ $name == light ]] || wait
    printf %s "${!name}" | run_clang_tidy --extra-arg=-O2 --extra-arg=-include-pch \
      --extra-arg="$tidy_dir/$name.pch" || status=1
  done
  return "$status"
}

clang_tidy() {
  # Clang cannot read GCC's precompiled header, so it gets compile commands of its own.
  local tidy_dir=$build_dir/tidy sysroot units
  configure "$tidy_dir" -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DLOCKSTEP_WERROR=OFF
  sysroot=$("$CXX" -print-sysroot)
  units=$(units_holding "$@")
  if [[ -z $units ]]; then
    warn "this build does not compile $*, so clang-tidy cannot check it"
  elif [[ $conda == none ]]; then # PyPI's clang-tidy comes without the compiler.
    run_clang_tidy <<<"$units"
  else
    run_clang_tidy_precompiled "$units"
  fi
}

use_build_tools
use_peers
use_linters

check clang-format '\.(h|c|cpp)$' "$linters/clang-format" --dry-run --Werror
check shellcheck '\.sh$|^dev$|^\.ci/run$|^tests/testcluster$' "$linters/shellcheck"
check "ruff check" '\.pyi?$' "$linters/ruff" check --quiet
check "ruff format" '\.pyi?$' "$linters/ruff" format --quiet --diff
check mypy '^(bench|examples|python|scripts)/.*\.pyi?$' "$peers/mypy"
check clang-tidy '\.(h|c|cpp)$' clang_tidy
if ((${#paths[@]} == 0)); then
  warnings_are_errors=ON
  build all || failed+=(compiler)
fi

((${#failed[@]} == 0)) || die "these checks failed: ${failed[*]}" "mend what they report above"
say "All checks passed"
