# Copies programs, with the libraries that they load, into a directory that works wherever it is.

oldest_glibc=2.28

# These must be the host's own: glibc, the site's MPI, the GPU's driver, and libheif, whose codecs
# come with patents and the GPL.
host_libraries='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|anl|resolv|mpi.*|cuda|nvidia-.*|heif))\.so'

# Libraries that others open by name at run time, from beside themselves.
declare -A opened_by=(
  [liblockstep]='liblockstep_mpi.so'
  [libmkl_core]='libmkl_def.so.* libmkl_avx*.so.* libmkl_vml_def.so.* libmkl_vml_cmpt.so.* libmkl_vml_avx*.so.*'
  [libtorch_cuda]='libtorch_cuda_linalg.so libcaffe2_nvrtc.so'
  [libcudnn]='libcudnn_*.so.?'
  [libnvrtc]='libnvrtc-builtins.so.*'
)

declare -A found_at  # A library's name -> where the loader finds it.
declare -A copied_as # A real path -> its name in lib/.
install_options=()

# locate_libraries LISTING: notes where ldd found them.
locate_libraries() {
  local name file
  while read -r name file; do
    found_at[$name]=$file
  done < <(sed -n 's/^\s*\(\S*\) => \(\/.*\) (0x.*/\1 \2/p' <<<"$1")
}

# shellcheck disable=SC2016 # $ORIGIN is for the loader.
set_search_path() {
  # Unlike RUNPATH, RPATH wins over a cluster's LD_LIBRARY_PATH, with its own MKL and libstdc++.
  [[ $2 == '$ORIGIN' && $(patchelf --print-rpath "$1") =~ ^(\$ORIGIN[/.]*)?$ ]] ||
    patchelf --force-rpath --set-rpath "$2" "$1"
}

# copy_library FILE LIB_DIRECTORY
copy_library() {
  local file=$1 lib=$2 name=${1##*/} real patterns pattern opened
  [[ ! -e $lib/$name ]] || return 0
  real=$(realpath "$file")
  # One library under two names must stay one: two OpenMP runtimes would fight for the cores.
  if [[ -n ${copied_as[$real]:-} ]]; then
    ln -s "${copied_as[$real]}" "$lib/$name"
    return
  fi
  copied_as[$real]=$name
  install -m 755 "${install_options[@]}" "$real" "$lib/$name"
  set_search_path "$lib/$name" "\$ORIGIN"
  copy_needed "$file" "$lib"

  read -ra patterns <<<"${opened_by[${name%%.so*}]:-}"
  for pattern in "${patterns[@]}"; do
    for opened in "${file%/*}"/$pattern; do
      [[ ! -e $opened ]] || copy_library "$opened" "$lib"
    done
  done
}

# copy_needed FILE LIB_DIRECTORY
copy_needed() {
  local name file
  for name in $(patchelf --print-needed "$1"); do
    [[ ! $name =~ $host_libraries && ! -e $2/$name ]] || continue
    file=${found_at[$name]:-${1%/*}/$name}
    [[ -e $file ]] || die "$1 needs $name, which was not found" "make it run on this machine first"
    copy_library "$file" "$2"
  done
}

# check_glibc FILE
check_glibc() {
  local newest
  newest=$("$READELF" --version-info --wide "$1" |
    sed -n 's/.*Name: GLIBC_\([0-9.]\+\|ABI_[A-Z0-9_]*\) .*/\1/p' |
    cat - <(echo "$oldest_glibc") | sort --version-sort | tail -n 1)
  [[ $newest == "$oldest_glibc" ]] ||
    die "${1##*/} needs GLIBC_$newest, but a package must run on $oldest_glibc" \
      "give ./dev package the program's CMake project, and take its libraries from conda-forge"
}

# bundle DIRECTORY PROGRAM...
bundle() {
  local directory=$1 program listing file
  mkdir -p "$directory"/{bin,lib,share/lockstep/mpi_plugin}
  for program in "${@:2}"; do
    listing=$(ldd "$program" 2>&1) && [[ $listing == *liblockstep.so* ]] ||
      die "$program is not a program that links lockstep" "name one that does" 2
    locate_libraries "$listing"
    check_glibc "$program"
    install -m 755 "$program" "$directory/bin"
    set_search_path "$directory/bin/${program##*/}" "\$ORIGIN/../lib"
    copy_needed "$program" "$directory/lib"
  done
  for file in "$directory"/lib/*; do check_glibc "$file"; done
  cp "$root/LICENSE" "$directory/share/lockstep"
  cp "$root"/src/engine/comm/mpi_plugin/*.[ch] "$directory/share/lockstep/mpi_plugin"
}
