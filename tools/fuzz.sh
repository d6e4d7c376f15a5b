#!/usr/bin/env bash
# Usage: tools/fuzz.sh [SECONDS [READER...]]
# Runs libFuzzer on each reader in turn, for 180 seconds by default. What breaks one is left in build-fuzz/finds.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

seconds=${1:-180}
readers=("${@:2}")
((${#readers[@]})) || readers=(table manifest shape_file cache_entry)

setup_build
install_packages clang:clang++ libclang-rt-dev catch2
configure build-fuzz -DCMAKE_CXX_COMPILER=clang++ -DINGOT_SANITIZE=fuzzer-no-link,address,undefined \
  -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="-O1 -g1 -D_GLIBCXX_ASSERTIONS"

for reader in "${readers[@]}"; do
  cmake --build build-fuzz --target "ingot_fuzz_$reader"
  mkdir -p "build-fuzz/corpus/$reader" build-fuzz/finds
  "build-fuzz/bin/ingot_fuzz_$reader" -max_total_time="$seconds" -timeout=30 -max_len=8192 -dict=tests/fuzz/words.dict \
    -artifact_prefix="build-fuzz/finds/$reader-" "build-fuzz/corpus/$reader" \
    "tests/fixtures/$reader" "tests/fuzz/seeds/$reader"
done
