#!/usr/bin/env bash
# Installs what is missing, builds Ingot, and runs the tests. Those that need a GPU are reported as
# skipped without one.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/setup.sh

setup_build
setup_tests
build build -DINGOT_BUILD_TESTS=ON -DINGOT_BUILD_PYTHON=ON -DPython_EXECUTABLE="$python" "$@"
"$python" -m pytest -q
ctest --test-dir build --parallel "$(($(nproc) < 4 ? $(nproc) : 4))" --output-on-failure --no-tests=error
