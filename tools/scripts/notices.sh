# Collects into .deps/notices the licence notices of the libraries that the archive and the wheel
# carry, whether as files or compiled in.

notices=$deps/notices

collect_conda_notices() {
  local package source
  for package in onednn tbb libhwy fmt simdjson cli11 nlohmann_json xxhash; do
    # conda leaves them in its cache.
    source=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$1/conda-meta/$package"-[0-9]*.json)
    if [[ -d $source/info/licenses ]]; then
      mkdir -p "$notices/$package"
      cp -Ru "$source/info/licenses/." "$notices/$package"
    elif [[ ! -d $notices/$package ]]; then
      fail "conda's cache no longer has the licence of $package. Delete $1 to install it again."
    fi
  done
}

collect_system_notices() {
  local package file
  for package in libdnnl-dev libtbb-dev libhwy-dev libfmt-dev libsimdjson-dev libcli11-dev \
    nlohmann-json3-dev libxxhash-dev; do
    file=/usr/share/doc/$package/copyright
    if [[ -f $file ]]; then install -CD -m 644 "$file" "$notices/${package%-dev}/copyright"; fi
  done
  # Debian's notices refer to this text.
  file=/usr/share/common-licenses/Apache-2.0
  if [[ -f $file ]]; then install -CD -m 644 "$file" "$notices/common-licenses/Apache-2.0"; fi
  [[ -d $1 ]] || return 0
  while read -r file; do
    install -CD -m 644 "$1/$file" "$notices/onednn/${file//\//-}"
  done < <(find "$1" -type f \( -iname 'licen[sc]e*' -o -iname 'third-party*' \) \
    ! -path '*/pip*' ! -path '*/setuptools*' ! -path '*/patchelf*' -printf '%P\n')
}
