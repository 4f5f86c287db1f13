# Configuring and building, with the tools that use_build_tools chose.

# With paths made relative, a clone in another directory hits the same cache entries.
export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime

# A core for each job, and 2 GiB, which a file that includes LibTorch may need.
job_count() {
  local cores room
  cores=$(env -u OMP_NUM_THREADS nproc)
  room=$(awk '/^MemTotal/ { print int($2 / 2097152 + 0.5) }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((room < 1 ? 1 : room < cores ? room : cores))}"
}

# configure_project SOURCE DIRECTORY [CMAKE OPTION]...: silent unless it fails.
configure_project() {
  local source=$1 directory=$2 compiler log options=() link_flags=${LDFLAGS:-}
  compiler=$(type -P "$CXX") || die "there is no compiler $CXX" "install GCC 12 or later"
  # CMake would keep the libraries that it found for another compiler.
  grep -qsF "=$compiler" "$directory/CMakeCache.txt" || options+=(--fresh)
  if have ccache; then options+=("-DCMAKE_CXX_COMPILER_LAUNCHER=$(type -P ccache)"); fi
  if have mold; then link_flags+=" -fuse-ld=mold"; fi
  log=$(LDFLAGS=$link_flags cmake -S "$source" -B "$directory" -G Ninja "${options[@]}" \
    "-DCMAKE_CXX_COMPILER=$compiler" "-DCMAKE_PREFIX_PATH=$library_prefix" \
    -DCMAKE_BUILD_TYPE=Release "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG" "${@:3}" 2>&1) || {
    echo "$log" >&2
    die "CMake could not configure $source" "mend the fault above, or delete $directory"
  }
}

# configure DIRECTORY [CMAKE OPTION]...: lockstep itself, with the Python package after use_peers.
configure() {
  configure_project "$root" "$1" -DLOCKSTEP_BUILD_TESTS=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    "-DLOCKSTEP_WERROR=$warnings_are_errors" \
    ${peers:+"-DLOCKSTEP_PYTHON=$peers/python"} "${@:2}"
}

# build TARGET...
build() {
  say "Building $* in $build_dir"
  configure "$build_dir"
  cmake --build "$build_dir" --parallel "$(job_count)" --target "$@"
}
