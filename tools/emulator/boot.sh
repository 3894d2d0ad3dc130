# Boots Linux in Bochs, and runs a script there. A part of tools/dev.

bochs_version=3.0+dfsg-1 # bochs_repairs.c patches this very build.
bochs_root=$deps/emulator/root
bochs_libraries=$bochs_root/usr/lib/x86_64-linux-gnu
boot_seconds=900

# Unpacks packages of Debian 13 with all that they need, down to libc, and installs nothing.
install_emulator() {
  is_installed "$deps/emulator" "$bochs_version" && return
  [[ $(uname -sm) == "Linux x86_64" ]] && have apt-get ||
    fail "the emulator needs apt-get on Linux for x86-64"
  local apt=$deps/emulator/apt mirror=${QFUSE_DEBIAN_MIRROR-} package
  [[ $mirror ]] ||
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Created-By: Packages' |
      grep '/debian/$' | head -n 1) ||
    fail "apt's sources have no Debian mirror. Name one in QFUSE_DEBIAN_MIRROR."
  apt_install debian-archive-keyring
  say "unpacking Bochs $bochs_version, a kernel and BusyBox into .deps/emulator"
  rm -rf "$deps/emulator"
  mkdir -p "$apt"/{lists,cache/archives}/partial "$bochs_root"
  touch "$apt/status"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" \
    >"$apt/sources.list"
  local options=(-o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=/nonexistent
    -o "Dir::State::Lists=$apt/lists" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt/cache")
  apt-get -qq "${options[@]}" update >&2
  apt-get -qq "${options[@]}" install --download-only --no-install-recommends "bochs=$bochs_version" \
    bochs-term bochsbios vgabios ncurses-base xorriso isolinux syslinux-common busybox-static >&2
  package=$(apt-cache "${options[@]}" depends linux-image-cloud-amd64 |
    awk '/Depends: linux-image/ {print $2}')
  (cd "$apt/cache/archives" && apt-get -qq "${options[@]}" download "$package" >&2)
  for package in "$apt"/cache/archives/*.deb; do dpkg -x "$package" "$bochs_root"; done
  rm -rf "$apt" "$bochs_root/usr/lib/modules"
  mark_installed "$deps/emulator" "$bochs_version"
}

# copy_to_guest FOLDER PATH...
# Copies files and folders to the same paths under FOLDER, with the libraries that programs need.
copy_to_guest() {
  local file
  find -L "${@:2}" -type f | while read -r file; do
    echo "$file"
    if [[ -x $file ]]; then ldd "$file" 2>/dev/null | sed -n 's|^[^/]*\(/.*\) (0x.*|\1|p' || true; fi
  done | sort -u | xargs -d '\n' cp -L --parents --no-preserve=ownership -t "$1"
}

# make_boot_disc FOLDER SCRIPT PATH...
make_boot_disc() {
  local files=$1/files disc=$1/disc
  mkdir -p "$files"/{bin,dev,proc,sys,tmp} "$files$PWD" "$disc"
  copy_to_guest "$files" "${@:3}"
  cp "$bochs_root/usr/bin/busybox" "$files/bin/"
  install -m 755 "$root/tools/emulator/init" "$files/init"
  printf 'cd %q\n%s\n' "$PWD" "$2" >"$files/script"
  (cd "$files" && find . | bin/busybox cpio -o -H newc 2>/dev/null) >"$disc/initrd"
  cp "$bochs_root"/boot/vmlinuz-* "$disc/vmlinuz"
  cp "$bochs_root"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$disc/"
  # Off is what slows the boot, and the features that Bochs announces and gets wrong.
  local arguments=(initrd=initrd console=ttyS0,115200 earlyprintk=ttyS0,115200 panic=-1 reboot=triple
    mitigations=off nokaslr cryptomgr.notests init_on_alloc=0 nosoftlockup nmi_watchdog=0 acpi=off
    no5lvl ibt=off nousershstk nopku)
  printf 'default linux\nlabel linux\n kernel vmlinuz\n append %s\n' "${arguments[*]}" \
    >"$disc/isolinux.cfg"
  "$bochs_libraries/ld-linux-x86-64.so.2" --library-path "$bochs_libraries" \
    "$bochs_root/usr/bin/xorriso" -report_about SORRY -as mkisofs -quiet -o "$1/boot.iso" \
    -b isolinux.bin -c boot.cat -no-emul-boot -boot-load-size 4 -boot-info-table "$disc" \
    2>"$1/xorriso.log"
  rm -rf "$files" "$disc"
}

# write_bochs_settings FOLDER MODEL
write_bochs_settings() {
  cat >"$1/bochsrc" <<END
cpu: model=$2, count=1, ips=200000000, reset_on_triple_fault=0, ignore_bad_msrs=1
memory: guest=2048, host=2048
romimage: file="$bochs_root/usr/share/bochs/BIOS-bochs-latest", options=fastboot
vgaromimage: file="$bochs_root/usr/share/vgabios/vgabios.bin"
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console.log
com2: enabled=1, mode=file, dev=output.log
clock: sync=none, time0=utc
display_library: term
sound: driver=dummy
speaker: enabled=0
log: bochs.log
panic: action=fatal
error: action=ignore
END
  # Outside its debugger's loop, Bochs derails while Linux patches its own code.
  printf 'continue\nquit\n' >"$1/debugger"
}

guest_has_booted() { grep -q 'Run /init' console.log; }

# A kernel that fails early only halts, and one that warns while it boots has run stale code.
guest_is_lost() {
  grep -qE 'Oops|Kernel panic|PANIC: early' console.log && return
  ! guest_has_booted && { grep -q 'cut here' console.log || ((SECONDS > boot_seconds)); }
}

# Runs Bochs in the current folder, and prints the guest's output.
run_bochs() (
  local bochs
  SECONDS=0
  : >console.log >output.log
  LTDL_LIBRARY_PATH=$bochs_libraries/bochs/plugins BXSHARE=$bochs_root/usr/share/bochs \
    TERM=vt100 TERMINFO=$bochs_root/usr/share/terminfo \
    timeout -s KILL "${QFUSE_EMULATOR_SECONDS:-$guest_seconds}" \
    "$bochs_libraries/ld-linux-x86-64.so.2" --library-path "$bochs_libraries" \
    --preload "$build_dir/lib/libbochs_repairs.so" "$bochs_root/usr/bin/bochs-bin" \
    -q -debugger -rc debugger -f bochsrc </dev/null >screen.log 2>&1 &
  bochs=$!
  trap 'kill -KILL -- -$bochs 2>/dev/null || true' EXIT
  trap 'exit 1' TERM
  tail -c +1 -f --pid=$bochs output.log &
  while kill -0 $bochs 2>/dev/null && ! guest_is_lost; do sleep 1; done
  kill -KILL -- -$bochs 2>/dev/null || true
  wait 2>/dev/null
)

# run_in_guest MODEL SCRIPT PATH...
# Prints the script's output and returns its status. The guest has one core and no network.
run_in_guest() (
  local folder attempt status
  mkdir -p "$build_dir/emulator"
  folder=$(mktemp -d "$build_dir/emulator/$1.XXXX")
  make_boot_disc "$folder" "${@:2}"
  write_bochs_settings "$folder" "$1"
  cd "$folder"
  # Now and then Bochs goes on running code that Linux has patched while booting. Only a boot is
  # tried again, never a script that has started.
  for attempt in 1 2 3; do
    run_bochs
    guest_has_booted && break
    echo "boot $attempt of 3 failed"
  done
  rm boot.iso
  status=$(sed -n 's/^guest status \([0-9]*\).*/\1/p' console.log)
  [[ $status ]] || fail "the $1 guest crashed or ran out of time. Its logs are in $folder."
  rm -r "$folder"
  return "$status"
)
