# The part of tools/dev that runs sanitizers and fuzzers. Its builds are in build/address and
# build/thread.

install_clang() {
  echo 'extern "C" int LLVMFuzzerTestOneInput(const char*, unsigned long) { return 0; }' |
    clang++ -x c++ -fsanitize=address,fuzzer -o /dev/null - 2>/dev/null && return
  have apt-get || fail "found no clang++ with its sanitizers and libFuzzer. Install Clang 14 or later."
  apt_install clang libclang-rt-dev llvm
}

# build_sanitized address|thread TARGET...
build_sanitized() {
  install_build_dependencies
  install_clang
  local folder=$build_dir/$1 libfuzzer=OFF
  # One Highway target is enough, since all are made from one source.
  local flags="-O1 -gline-tables-only -fno-omit-frame-pointer -DHWY_COMPILE_ONLY_STATIC"
  if grep -qsw avx2 /proc/cpuinfo; then flags+=" -march=haswell -maes -ffp-contract=off"; fi
  if [[ $1 == address ]]; then
    flags+=" -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all"
    libfuzzer=ON
  else
    flags+=" -fsanitize=thread"
  fi
  cmake -S "$root" -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
    "-DCMAKE_PREFIX_PATH=$dependency_prefix" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
    "-DCMAKE_CXX_FLAGS=$flags" "-DCMAKE_PROJECT_qfuse_INCLUDE=$root/tools/scripts/sanitizers.cmake" \
    -DQFUSE_LIBFUZZER=$libfuzzer -DQFUSE_BUILD_BENCHMARKS=OFF -DQFUSE_INSTALL=OFF >&2
  cmake --build "$folder" --parallel "$jobs" --target "${@:2}" >&2
}

# Older sanitizers cannot cope with the address randomization of newer kernels.
run_sanitized() {
  if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}

# test_sanitized address|thread PROGRAM...
test_sanitized() {
  build_sanitized "$@"
  say "under the $1 sanitizer: ${*:2}"
  UBSAN_OPTIONS=print_stacktrace=1 \
    TSAN_OPTIONS="halt_on_error=1 suppressions='$root/tests/host/thread_suppressions.txt'" \
    run_sanitized ctest --test-dir "$build_dir/$1" --parallel "$jobs" --output-on-failure \
    --no-tests=error -R "^($(IFS='|' && echo "${*:2}"))$"
}

sanitize() {
  if (($#)); then
    test_sanitized address "$@"
  else
    test_sanitized address concurrency_test host_test team_test warm_test
    # oneDNN's own cache passes objects between threads by means that the sanitizer cannot see.
    ONEDNN_PRIMITIVE_CACHE_CAPACITY=0 test_sanitized thread concurrency_test team_test
  fi
}

# fuzz_one NAME FLAG...
fuzz_one() {
  local folder=$build_dir/address/fuzz/$1
  mkdir -p "$folder/corpus"
  if run_sanitized "$build_dir/address/bin/$1_fuzzer" -max_len=4096 -timeout=120 "${@:2}" \
    "-artifact_prefix=$folder/" "$folder/corpus" "$root/tests/fuzz/corpus/$1" >"$folder/log" 2>&1; then
    say "$1 fuzzer: $(grep '^Done' "$folder/log")"
  else
    tail -n 60 "$folder/log" >&2
    say "the $1 fuzzer failed. Its log and the input are in $folder."
    return 1
  fi
}

fuzz() {
  local name names=("${@:2}") flags=(-seed=1 -runs=4000 -max_total_time=20) running=() status=0
  if (($#)); then
    [[ $1 =~ ^[1-9][0-9]*$ ]] || { say "SECONDS is $1, expected a number above 0" && exit 2; }
    flags=("-max_total_time=$1")
  else
    rm -rf "$build_dir"/address/fuzz/*/corpus
  fi
  ((${#names[@]})) || names=(op blocks case trace log tuning warmup weights)
  for name in "${names[@]}"; do
    [[ -d $root/tests/fuzz/corpus/$name ]] ||
      { say "there is no fuzzer $name, see tests/fuzz/corpus" && exit 2; }
  done
  build_sanitized address "${names[@]/%/_fuzzer}"
  for name in "${names[@]}"; do
    fuzz_one "$name" "${flags[@]}" &
    running+=($!)
  done
  for name in "${running[@]}"; do wait "$name" || status=1; done
  return $status
}
