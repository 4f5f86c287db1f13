# bundle.sh, for the Python package. It shares a process with libraries that others have loaded.

# torch brings its own, and a process must have only one unwinder.
host_libraries+='|^lib(torch.*|c10.*|gcc_s)\.so'
install_options=(--strip)

# The loader takes any library of the right name that is already loaded, such as the older OpenSSL
# of Python's ssl module. So the copies get names of their own.
private_name() { echo "${1/.so/-lockstep.so}"; }

# use_private_names FILE LIB_DIRECTORY
use_private_names() {
  local name needed options=()
  needed=$(patchelf --print-needed "$1")
  for name in $needed; do
    [[ ! -e $2/$(private_name "$name") ]] || options+=(--replace-needed "$name" "$(private_name "$name")")
  done
  ((${#options[@]} == 0)) || patchelf "${options[@]}" "$1"
  # torch uses the host's C++ library, and streams pass between the two. So the host's comes first,
  # and the copy supplies only the symbols that are too new for it.
  [[ $needed != *libstdc++.so.6* ]] || patchelf --add-needed libstdc++.so.6 "$1"
}

# copy_licences LIBRARY DIRECTORY: those of the conda package that holds the library.
copy_licences() {
  local record package licences
  record=$(grep -lF "\"${1#"$(realpath "$library_prefix")"/}\"" "$library_prefix"/conda-meta/*.json)
  package=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",\?$/\1/p' "$record")
  for licences in "$package"/{info,share}/licenses; do
    [[ -d $licences ]] || continue
    cp -rLT "$licences" "$2/$(basename "$record" .json)"
    return
  done
  warn "found no licence to go with ${1##*/}"
}

# bundle_python_package PACKAGE LICENCE_DIRECTORY
bundle_python_package() {
  local lib=$1/lib file name own=("$1"/_*.so "$1"/bin/* "$1"/lib/*)
  for file in "${own[@]}"; do locate_libraries "$(LD_LIBRARY_PATH=$library_prefix/lib ldd "$file")"; done
  for file in "${own[@]}"; do
    copy_needed "$file" "$lib"
    # Only the entries that are relative to the file hold on another machine.
    patchelf --force-rpath --set-rpath \
      "$(patchelf --print-rpath "$file" | tr : '\n' | sed -n '/^[$]ORIGIN/p' | paste -sd:)" "$file"
  done
  for file in "${!copied_as[@]}"; do
    name=${copied_as[$file]}
    patchelf --set-soname "$(private_name "$name")" "$lib/$name"
    mv "$lib/$name" "$lib/$(private_name "$name")"
    copy_licences "$file" "$2"
  done
  for file in "$1"/_*.so "$1"/bin/* "$lib"/*; do
    use_private_names "$file" "$lib"
    check_glibc "$file"
  done
}
