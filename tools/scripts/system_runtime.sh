# Lets conda-forge's oneDNN and TBB run on the system's libstdc++.
#
# A process has one libstdc++, so a host that has loaded the system's could not load libraries that
# need a newer one. These two need just one newer function: GCC 14 calls __cxa_call_terminate where
# earlier compilers call std::terminate. So our copies of them are made to import that instead.

# verneed_offset LIBRARY VERSION: where in the file its need for that version is recorded.
verneed_offset() {
  local section entry
  read -r section entry < <(LC_ALL=C readelf --wide --version-info "$1" | awk -v version="$2" '
    /^Version needs/ { getline; section = $4 }
    section && $3 == version { sub(":", "", $1); print section, $1 }') || return 1
  echo $((section + entry))
}

overwrite() { dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }
bytes_at() { dd if="$1" bs=1 skip="$2" count="$3" status=none; }

use_system_runtime() {
  local library copy newer older offset
  for library in "$@"; do
    library=$(realpath "$library")
    [[ $(nm --dynamic --undefined-only "$library" | awk '/@CXXABI_1\.3\.15$/ { print $2 }') == \
      __cxa_call_terminate@CXXABI_1.3.15 ]] || continue
    newer=$(verneed_offset "$library" CXXABI_1.3.15)
    older=$(verneed_offset "$library" GLIBCXX_3.4)
    # conda's files are hard links into its cache, which other environments share.
    copy=$library.copy
    cp -p "$library" "$copy"
    for offset in $(LC_ALL=C grep -obUaP '\x00__cxa_call_terminate\x00' "$library" | cut -d: -f1); do
      printf '\0_ZSt9terminatev\0' | overwrite "$copy" "$offset"
    done
    # An Elf64_Vernaux has the version's hash at byte 0, and its name at byte 8.
    bytes_at "$library" "$older" 4 | overwrite "$copy" "$newer"
    bytes_at "$library" $((older + 8)) 4 | overwrite "$copy" $((newer + 8))
    mv "$copy" "$library"
  done
}
