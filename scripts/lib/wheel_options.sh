# read_wheel_options ARGUMENTS: sets $python and $output. The caller defines usage_error.
read_wheel_options() {
  python='' output=$root/dist
  while (($#)); do
    case $1 in
      --python=* | --output=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
      --python | --output)
        [[ -n ${2:-} ]] || usage_error "$1 needs a value"
        printf -v "${1#--}" %s "$2"
        shift
        ;;
      -h | --help) exec "$root/dev" --help ;;
      *) usage_error "there is no option $1" ;;
    esac
    shift
  done
}
