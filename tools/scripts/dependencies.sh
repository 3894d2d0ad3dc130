# The part of tools/dev that installs things.

deps=$root/.deps
dependency_prefix=$deps/env
linters=$deps/lint/bin
python=$deps/python/bin/python

# A folder's stamp holds what it was last installed from, and is written only after success.
is_installed() { [[ $(cat "$1/.installed" 2>/dev/null) == "$2" ]]; }
mark_installed() { echo "$2" >"$1/.installed"; }

# pip_install PYTHON ARGUMENT...
pip_install() { "$1" -m pip --quiet --disable-pip-version-check install --no-compile "${@:2}" >&2; }

# What pip gives a build of the package, and NumPy for the tests of the benchmarks.
install_python() {
  local packages wanted
  read -ra packages < <(sed -n '/^requires = \[$/,/^\]/s/^ *"\(.*\)",$/\1/p' "$root/pyproject.toml" |
    xargs echo numpy)
  wanted="$python $(python3 --version) ${packages[*]}"
  is_installed "$deps/python" "$wanted" && return
  say "installing into .deps/python: ${packages[*]}"
  python3 -m venv --clear "$deps/python" >&2
  pip_install "$python" "${packages[@]}"
  mark_installed "$deps/python" "$wanted"
}

# conda_forge NAME [PACKAGE...]
conda_forge() {
  install_python
  "$python" "$root/tools/scripts/conda_forge.py" "$@"
}

# Sets `settings`. The wheel has the same, so ccache gives it the objects of the main build.
install_build_dependencies() {
  have "${CXX:-c++}" || fail "found no C++ compiler. Install GCC 12 or Clang 14, or a later one."
  install_python
  local printed
  printed=$("$python" "$root/tools/scripts/build_dependencies.py")
  mapfile -t settings <<<"$printed"
  settings+=("-DPython3_EXECUTABLE=$python")
  PATH=$dependency_prefix/bin:$PATH
}

# For the emulator and the sanitizers. Installs those of the packages that are missing, and says so.
apt_install() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing with apt-get: ${missing[*]}"
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    have sudo || fail "that needs root. Have those packages installed."
    as_root=(sudo "${as_root[@]}")
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}
