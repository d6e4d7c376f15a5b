#!/usr/bin/env bash
# On a GPU: runs the whole GPU suite, then parts of it under compute-sanitizer. If all of that passes, it
# rewrites kernels/proof.json, from which `ingot programs` takes each status after the next build.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

setup_build
install_packages catch2
build build -DINGOT_BUILD_TESTS=ON
record=$(mktemp)
trap 'rm -f "$record"' EXIT

suite=build/bin/ingot_gpu_tests
timeout 600 $suite --record "$record"
sanitize() { PATH=$PATH:$cuda_root/bin timeout 600 compute-sanitizer --error-exitcode 1 --tool "$1" $suite "$2"; }
sanitize memcheck '~[large]'
for tool in racecheck synccheck initcheck; do sanitize $tool '[races]'; done
cat "$record" >kernels/proof.json
