#!/usr/bin/env bash
# Usage: tools/run.sh [-v]
# Installs what is missing, builds Ingot, and runs the main job, on an empty cache and then on the warm one. With a GPU
# that is a checked and timed grouped GEMM. Without, it is a prewarm of that GEMM, and the routes follow.
# With -v, each command prints its detail.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

flags=("$@")
if [[ $* && $* != -v ]]; then
  echo "usage: tools/run.sh [-v]" >&2
  exit 2
fi

setup_build
if [[ -f build/CMakeCache.txt ]]; then build build; else build build -DINGOT_BUILD_TESTS=OFF; fi

cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT
show() {
  printf '\n$ ingot %s\n' "$*"
  INGOT_CACHE_DIR=$cache build/bin/ingot "$@" "${flags[@]}"
}

if has_gpu; then
  job=(bench --name q397b_gate_up_t1 --name q397b_down_t64 --name q35b_gate_up_t8192 --name dsv3_down)
else
  job=(prewarm --arch sm_90 --op grouped_fp8_gemm)
fi
printf '\n# Cold: the cache is empty.'
show "${job[@]}"
printf '\n# Warm: a new process on the same cache.'
show "${job[@]}"
if ! has_gpu; then
  show routes dump --arch sm_90
  show routes explain --arch sm_90 --op grouped_fp8_gemm m=65152 n=512 k=4096 groups=512 valid_rows=10
fi
