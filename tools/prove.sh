#!/usr/bin/env bash
# tools/prove.sh [REPORT]
#   On a GPU: checks every program against the reference, runs parts of that again under compute-sanitizer,
#   and times the workloads. It all goes to a report, by default build/ingot-report.txt, which is written as it
#   runs. If every check passes, it also rewrites kernels/proof.json, from which `ingot programs` takes each
#   status after the next build. It then tunes, and leaves route tables beside the report, in build/ingot-report-routes.
# tools/prove.sh --carry
#   Needs no GPU. After an edit of the kernels: carries each record over to the new source if the machine code is
#   the same, and drops the others to `compiled`.
# tools/prove.sh --emulate
#   Needs no GPU. Runs every program of every target on the emulator, and records as `modelled` those that have not
#   run on their own hardware.
# tools/prove.sh --dry-run [ARCH...]
#   The same over the fake driver, posing as each architecture: by default sm_100, sm_103 and sm_107. No kernel
#   runs, so only faults on the host count, and nothing is recorded. The reports are build/dry-run-ARCH.txt.
set -euo pipefail
if [[ ${1:-} == --dry-run ]]; then
  export INGOT_DRY_RUN=1
  shift
  (($#)) || set -- sm_100 sm_103 sm_107
else
  export -n INGOT_DRY_RUN=''
  report=$(realpath -m -- "${1:-$(dirname "$0")/../build/ingot-report.txt}")
fi
cd "$(dirname "$0")/.."
source tools/setup.sh
test_cache=${INGOT_TEST_CACHE_DIR:-$PWD/build/test-cache}

say() { printf '%s\n' "$@" | tee -a "$report"; }

# A step that fails or hangs does not stop the others.
step() {
  local status=0
  say "" "\$ $*"
  timeout "${seconds:-900}" "$@" 2>&1 | tee -a "$report" "$scratch/output" || status=$?
  say "exit status $status"
  # A wrong result gives `bench` a status of 1 and no message, and in a dry run that is no fault.
  if [[ $INGOT_DRY_RUN && ${2:-} == bench && $status == 1 ]] && ! grep -q '^ingot: ' "$scratch/output"; then status=0; fi
  rm "$scratch/output"
  ((status == 0)) || failures+=("FAILED: $*")
}

# gpu_step COMMAND..., for what cannot run over the fake driver.
gpu_step() { if [[ $INGOT_DRY_RUN ]]; then say "" "NOT APPLICABLE: $*: this is a dry run"; else step "$@"; fi; }

# Each operator's table comes from the times of all of its workloads, which a later run resumes from. The libraries
# are off, as for the built-in tables.
tune() {
  local folder=${report%.txt}-routes ops=(grouped_fp8_gemm mm_fp4 sampling allreduce_fusion) more='*' only=() tables=''
  # Over the fake driver only the GEMMs seem right, and one small shape shows the path.
  [[ ! $INGOT_DRY_RUN ]] || ops=(mm_fp4) more='' only=(--name n7168_k2048_m1)
  mkdir -p "$folder"
  for op in "${ops[@]}"; do
    for shapes in tools/bench/workloads/"$op"$more.json; do
      seconds=3600 step env INGOT_CUBLASLT=off INGOT_CUDNN=off \
        build/bin/ingot tune --shapes "$shapes" "${only[@]}" --seeds 2 -o "$folder/$op.json"
    done
    step build/bin/ingot tune --offline --op "$op" -o "$folder/$op.json"
    step build/bin/ingot routes check "$folder/$op.json"
    tables+=:$folder/$op.json
  done
  ((${#failures[@]})) || say "" "Use the measured routes with INGOT_ROUTES=${tables#:}, and please send $folder with the report"
}

# In a subshell, so that each dry run has its own variables.
prove() (
  failures=()
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  : >"$report"

  suite=build/bin/ingot_gpu_tests
  step build/bin/ingot --version
  step build/bin/ingot doctor
  step $suite --record "$scratch/record"
  if ((${#failures[@]})); then
    say "" "SKIPPED: compute-sanitizer: an earlier step failed"
    # A fault spoils the context for all later tests, so give each a process of its own.
    gpu_step ctest --test-dir build --label-regex gpu --output-on-failure
  elif ! command -v compute-sanitizer >/dev/null; then
    say "" "NOT APPLICABLE: compute-sanitizer: it is not installed, and comes with the CUDA toolkit"
  else
    # The sanitizers run one kernel at a time, so none could meet another.
    gpu_step compute-sanitizer --error-exitcode 1 --tool memcheck $suite '~[emulator]~[large]~[ranks]~[concurrent]'
    for tool in racecheck synccheck initcheck; do gpu_step compute-sanitizer --error-exitcode 1 --tool $tool $suite '[races]'; done
  fi
  for op in grouped_fp8_gemm sampling mm_fp4 allreduce_fusion moe_layer fp8_quantize fp4_quantize linear; do
    step build/bin/ingot bench --op $op
  done
  for shapes in tools/bench/workloads/*_variants.json; do step build/bin/ingot bench --shapes "$shapes"; done
  ((${#failures[@]})) || gpu_step build/bin/ingot proof "$scratch/record"
  gpu_step cat "$scratch/record"
  ((${#failures[@]})) || gpu_step cp "$scratch/record" kernels/proof.json
  if ((${#failures[@]})); then say "" "SKIPPED: tuning: an earlier step failed"; else tune; fi

  say "" "What did not run:" "$(grep -E '^(SKIPPED|NOT APPLICABLE): ' "$report" | sort -u | sed 's/^/  /')" ""
  if ((${#failures[@]})); then
    say "${failures[@]}" "Something failed. The report is $report"
    exit 1
  fi
  say "Everything that applies passed. The report is $report"
)

carry() {
  INGOT_CACHE_DIR=$test_cache build/bin/ingot proof kernels/proof.json
  INGOT_CACHE_DIR=$test_cache build/bin/ingot proof kernels/proof.json --nvrtc "$INGOT_TEST_NEWER_NVRTC"
}

# dry_run ARCH
dry_run() {
  local -A sms=([sm_100]=148 [sm_103]=160 [sm_107]=212)
  local number=${1#sm_} report=$PWD/build/dry-run-$1.txt libraries=/absent/library.so
  # The real libraries need a real driver. One machine has stand-ins for them, and the others have none.
  [[ $1 != sm_103 ]] || libraries=$PWD/build/lib/libingot_fake_libraries.so
  export INGOT_DRIVER=$PWD/build/lib/libingot_fake_driver.so CUDA_VISIBLE_DEVICES=''
  export INGOT_FAKE_GPU=${number%?}.${number: -1} INGOT_FAKE_SMS=${sms[$1]:-132}
  export INGOT_CUBLASLT=$libraries INGOT_CUDNN=$libraries INGOT_NCCL=/absent/libnccl.so
  export INGOT_CACHE_DIR=$test_cache
  rm -rf "${report%.txt}-routes"
  if prove >/dev/null; then tail -n 1 "$report"; else cat "$report" && false; fi
}

setup_build
install_packages catch2
build build -DINGOT_BUILD_TESTS=ON

if [[ ${1:-} == --carry || ${1:-} == --emulate ]]; then
  install_wheels nvrtc-newer "$newer_nvrtc_wheel" "$disassembler_wheel"
  export INGOT_TEST_NEWER_NVRTC=$deps/nvrtc-newer/nvidia/cu13/lib/libnvrtc.so.13
  # Before the emulator too, which would otherwise replace `ran` wherever the source has changed.
  carry
  if [[ $1 == --emulate ]]; then
    for target in sm_90a sm_100a sm_103a sm_107a sm_100f; do
      build/bin/ingot_gpu_tests --emulate $target --record kernels/proof.json
    done
    carry
  fi
  exit
fi
if [[ $INGOT_DRY_RUN ]]; then
  runs=()
  for arch in "$@"; do
    dry_run "$arch" &
    runs+=($!)
  done
  status=0
  for run in "${runs[@]}"; do wait "$run" || status=1; done
  exit $status
fi
PATH=$PATH:$cuda_root/bin
prove
