#!/usr/bin/env bash
# Installs what is missing, builds Ingot, and runs the tests. Those that need a GPU are reported as
# skipped without one.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

setup_build
setup_tests
# The build needs only nanobind and DLPack's header, so PyTorch downloads meanwhile.
install_requirements <(grep -E '^(nanobind|apache-tvm-ffi)' tests/requirements.txt)
install_requirements tests/requirements.txt &
build build -DINGOT_BUILD_TESTS=ON -DINGOT_BUILD_PYTHON=ON -DPython_EXECUTABLE="$python" "$@"
wait $!

# CTest goes first, since its tests fill the cache that all share.
status=0
ctest --test-dir build --parallel "$(test_jobs)" --output-on-failure --no-tests=error || status=1
run_pytest tests || status=1
exit $status
