# `tools/dev emulate`: chooses the CPUs and the tests, and runs them natively or in Bochs.

source "$root/tools/emulator/boot.sh"

# For each model: the flag in /proc/cpuinfo that makes emulation needless, and oneDNN's level.
declare -A cpu_models=(
  [sapphire_rapids]="amx_int8 AVX512_CORE_AMX"
  [tigerlake]="avx512_vnni AVX512_CORE_VNNI"
  [arrow_lake]="avx_vnni AVX2_VNNI"
  [skylake_x]="avx512bw AVX512_CORE")
all_models=sapphire_rapids,tigerlake,arrow_lake,skylake_x

# The list is the `tests` file's lines, or with --full the first word of each.
listed_tests() {
  local pattern='s/^\([a-z_]\+\) *\(.*\)/\1:\2/p'
  if [[ $full ]]; then pattern='s/^\([a-z_]\+\).*/\1/p'; fi
  sed -n "$pattern" "$root/tests/emulator/tests"
}

# Prints a script that runs each PROGRAM[:FILTER], and fails if any of them fails or has no test.
script_for_tests() {
  local test filter
  echo 'status=0; log=$(mktemp)'
  for test in "$@"; do
    filter='*'
    [[ $test == *:* ]] && filter=${test#*:}
    [[ $filter != - ]] || continue
    printf 'echo %q\n' "${test%%:*}"
    printf '{ %q --gtest_brief=1 --gtest_color=no %q; echo "exit $?"; } | tee $log | grep -v "^exit 0"\n' \
      "$build_dir/bin/${test%%:*}" "--gtest_filter=${filter:-*}"
    echo 'grep -q "^exit 0" $log && ! grep -q "PASSED  . 0 tests" $log || status=1'
  done
  echo 'rm $log; exit $status'
}

# run_on_model MODEL SCRIPT PATH...
run_on_model() {
  local flag level script
  read -r flag level <<<"${cpu_models[$1]}"
  # The tests fail unless kernels of the level in QFUSE_TEST_ISA ran.
  script=$(printf 'export ONEDNN_MAX_CPU_ISA=%s QFUSE_TEST_ISA=%s QFUSE_TEST_ONE_IN=%q QFUSE_TEST_SEED=%q' \
    "$level" "$level" "${QFUSE_TEST_ONE_IN:-$one_in}" "${QFUSE_TEST_SEED:-0}")$'\n'$2
  if has_natively "$1"; then
    echo "on this CPU, which has $flag"
    bash -c "$script"
  else
    echo "emulated"
    run_in_guest "${1/skylake_x/corei7_skylake_x}" "$script" "${@:3}"
  fi
}

has_natively() { grep -qsw "${cpu_models[$1]%% *}" /proc/cpuinfo; }

emulate() {
  (($#)) || usage_error "emulate needs a MODEL: all, or some of $all_models"
  local file model models full= one_in=40 guest_seconds=2400 script paths=() tests status=0 running=()
  IFS=, read -ra models <<<"${1/#all/$all_models}"
  for model in "${models[@]}"; do
    [[ $model && -v cpu_models[$model] ]] ||
      usage_error "there is no model '$model', only all and $all_models"
  done
  shift
  if [[ ${1-} == --full ]]; then full=1 one_in=1 guest_seconds=86400 && shift; fi

  if [[ ${1-} == -- ]]; then
    [[ -f ${2-} && -x $2 ]] || usage_error "'${2-}' is no program, expected its path after --"
    paths=("$(realpath -s -- "$2")")
    script=$(printf '%q ' "${paths[0]}" "${@:3}")
    for file in "${@:3}"; do
      if [[ -f $file ]]; then paths+=("$(realpath -s -- "$file")"); fi
    done
  else
    if (($#)); then tests=("$@"); else mapfile -t tests < <(listed_tests); fi
    for file in "${tests[@]%%:*}"; do
      grep -q "^$file\b" "$root/tests/emulator/tests" ||
        usage_error "there is no test program '$file' in tests/emulator/tests"
    done
    build "${tests[@]%%:*}"
    script=$(script_for_tests "${tests[@]}")
    paths=("$root/tests/conformance/data" "$root/tests/warm" "$root/include/qfuse/c")
    for file in "${tests[@]%%:*}"; do paths+=("$build_dir/bin/$file"); done
  fi
  for model in "${models[@]}"; do
    if ! has_natively "$model"; then install_emulator && build bochs_repairs && break; fi
  done

  for model in "${models[@]}"; do
    (run_on_model "$model" "$script" "${paths[@]}" | sed -u "s/^/$model: /") &
    running+=($!)
  done
  for model in "${running[@]}"; do wait "$model" || status=1; done
  ((status == 0)) || fail "failed on at least one of ${models[*]}"
  say "passed on ${models[*]}"
}
