# shellcheck shell=bash
# Installs tools for the tests, outside the repository. Source it from the repository's root.

TOOLS=${LOOPGATE_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/loopgate-test-tools}
mkdir -p "$TOOLS"

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need_debian PACKAGE...
need_debian() {
  local missing=() package
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python NAME REQUIREMENT...     Makes the virtual environment $TOOLS/NAME.
need_python() {
  local folder=$TOOLS/$1
  shift
  [[ $(cat "$folder/.wanted" 2>/dev/null) != "$*" ]] || return 0
  python3 -m venv "$folder"
  "$folder/bin/pip" install --quiet --disable-pip-version-check "$@"
  echo "$*" >"$folder/.wanted"
}

# need_node NAME PACKAGE...           Installs into $TOOLS/NAME/node_modules.
need_node() {
  local folder=$TOOLS/$1
  shift
  [[ $(cat "$folder/.wanted" 2>/dev/null) != "$*" ]] || return 0
  mkdir -p "$folder"
  npm install --prefix "$folder" --no-audit --no-fund --loglevel error --save-exact "$@"
  echo "$*" >"$folder/.wanted"
}
