#!/usr/bin/env bash
# Installs what is missing, builds Ingot, and runs the main job. With a GPU: a checked and timed grouped
# GEMM, on an empty cache and then on the warm one. Without: a prewarm, and the routes.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

setup_build
if [[ -f build/CMakeCache.txt ]]; then build build; else build build -DINGOT_BUILD_TESTS=OFF; fi

cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT
show() {
  printf '\n$ ingot %s\n' "$*"
  INGOT_CACHE_DIR=$cache build/bin/ingot "$@"
}

if has_gpu; then
  job=(bench --name q397b_gate_up_t1 --name q397b_down_t64 --name q35b_gate_up_t8192 --name dsv3_down)
else
  job=(prewarm --arch sm_90)
fi
printf '\n# Cold: the cache is empty.'
show "${job[@]}"
printf '\n# Warm: a new process on the same cache.'
show "${job[@]}"
if ! has_gpu; then
  show routes dump --arch sm_90
  show routes explain --arch sm_90 --op grouped_fp8_gemm m=65152 n=512 k=4096 groups=512 valid_rows=10
fi
