# shellcheck shell=bash
# Sourced by the other scripts from the repository's root. Each function installs only what is missing:
# distribution packages with apt, and everything else under .deps/.

deps=$PWD/.deps
# NVIDIA's wheels for a machine with no toolkit.
cuda13_wheels=(nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88
  nvidia-cuda-cupti==13.0.85 nvidia-nvtx==13.0.85)
# CUDA 13's code needs driver 580.
cuda12_nvrtc_wheel=nvidia-cuda-nvrtc-cu12==12.9.86
# The first NVRTC that knows sm_107a.
newer_nvrtc_wheel=nvidia-cuda-nvrtc==13.4.92
# The oldest that Ingot takes, which PyTorch for CUDA 12.8 brings.
oldest_nvrtc_wheel=nvidia-cuda-nvrtc-cu12==12.8.93
disassembler_wheel=nvidia-cuda-nvdisasm==13.4.92

# Each argument is PACKAGE or PACKAGE:COMMAND; a command that is on the PATH counts as its package.
install_packages() {
  local item missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is neither Debian nor Ubuntu; make sure that these are installed: ${*%%:*}" >&2
    return
  fi
  for item in "$@"; do
    [[ $item == *:* ]] && command -v "${item#*:}" >/dev/null && continue
    [[ $(dpkg-query -Wf '${db:Status-Status}' "${item%%:*}" 2>/dev/null) == installed ]] || missing+=("${item%%:*}")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

make_venv() {
  [[ -x $deps/venv/bin/pip ]] && return
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv ca-certificates
  python3 -m venv "$deps/venv"
}

# install_wheels FOLDER WHEEL...
install_wheels() {
  local folder=$deps/$1
  shift
  [[ $(cat "$folder/installed" 2>/dev/null) == "$*" ]] && return
  make_venv
  echo "Installing $*" >&2
  rm -rf "$folder"
  "$deps/venv/bin/pip" install --quiet --disable-pip-version-check --no-deps --target "$folder" "$@"
  echo "$*" >"$folder/installed"
}

# Prints the folder of a toolkit that has the headers and NVRTC 12.9 or later, or nothing.
find_toolkit() {
  local root nvcc
  nvcc=$(command -v nvcc || true)
  for root in "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda /opt/cuda; do
    if [[ -f $root/include/cuda.h && -f $root/include/nvrtc.h && -d $root/include/nvtx3 ]] &&
      compgen -G "$root/lib*/libnvrtc-builtins.so.1[23].*" | grep -E '\.so\.(12\.9|13\.)' >/dev/null; then
      echo "$root"
      return
    fi
  done
}

has_gpu() { nvidia-smi -L >/dev/null 2>&1; }

driver_branch() { nvidia-smi --query-gpu=driver_version --format=csv,noheader | sed -n '1s/\..*//p'; }

# Sets cuda_root.
setup_build() {
  install_packages g++:g++ cmake:cmake ninja-build:ninja libfmt-dev nlohmann-json3-dev libcli11-dev
  cuda_root=$(find_toolkit)
  if [[ -z $cuda_root ]]; then
    install_wheels cuda "${cuda13_wheels[@]}"
    cuda_root=$deps/cuda/nvidia/cu13
  fi
  if [[ -z ${INGOT_NVRTC:-} ]] && has_gpu && (($(driver_branch) < 580)); then
    install_wheels nvrtc-12 "$cuda12_nvrtc_wheel"
    export INGOT_NVRTC=$deps/nvrtc-12/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
    echo "This driver cannot run CUDA 13's code, so: export INGOT_NVRTC=$INGOT_NVRTC" >&2
  fi
}

# configure FOLDER [CMAKE OPTION...]. A new folder gets one translation unit for each layer, since most of the time
# to compile a file goes on library headers.
configure() {
  local first=()
  [[ -f $1/CMakeCache.txt ]] || first=(-G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0)
  cmake -S . -B "$1" "${first[@]}" --log-level=WARNING -DINGOT_CUDA_ROOT="$cuda_root" "${@:2}" >/dev/null
}

# build FOLDER [CMAKE OPTION...]
build() {
  local folder=$1
  configure "$@"
  cmake --build "$folder" --parallel "$(nproc)"
  # Ingot looks for NVIDIA's wheels beside its own folder, as it would in site-packages.
  if [[ $cuda_root == "$deps"/* ]]; then ln -sfn "$deps/cuda/nvidia" "$folder/nvidia"; fi
}

# Sets python, and names the newer NVRTC and the disassembler for the tests.
setup_tests() {
  install_packages catch2 binutils:nm git:git
  python3 -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    install_packages python3-dev
  install_wheels nvrtc-newer "$newer_nvrtc_wheel" "$disassembler_wheel"
  export INGOT_TEST_NVDISASM=$deps/nvrtc-newer/nvidia/cu13/bin/nvdisasm
  export INGOT_TEST_NEWER_NVRTC=$deps/nvrtc-newer/nvidia/cu13/lib/libnvrtc.so.13
  install_wheels nvrtc-oldest "$oldest_nvrtc_wheel"
  export INGOT_TEST_OLDEST_NVRTC=$deps/nvrtc-oldest/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
  make_venv
  python=$deps/venv/bin/python
}

test_jobs() { echo $(($(nproc) < 4 ? $(nproc) : 4)); }

# Some tests time the GPU, or need all of it, so with one they take turns. A file's tests share a worker.
run_pytest() {
  local workers=0
  has_gpu || workers=$(test_jobs)
  "$python" -m pytest -q --numprocesses "$workers" --dist loadfile --durations 10 "$@"
}

# unpack_python FOLDER WHEEL. Leaves out its compiled extensions, which are most of it and need a GPU.
unpack_python() {
  local folder=$deps/$1
  [[ $(cat "$folder/installed" 2>/dev/null) == "$2" ]] && return
  echo "Unpacking $2" >&2
  rm -rf "$folder"
  "$python" -m pip download --quiet --disable-pip-version-check --no-cache-dir --no-deps --dest "$folder" "$2"
  unzip -q "$folder"/*.whl -x '*.so' -d "$folder"
  rm "$folder"/*.whl
  echo "$2" >"$folder/installed"
}

# The servers that tests/python/test_plugins.py loads the plug-ins into. It follows setup_tests.
setup_frameworks() {
  install_packages unzip:unzip
  unpack_python frameworks/vllm-0.26 vllm==0.26.0
  unpack_python frameworks/vllm-0.36 vllm==0.36.0
  unpack_python frameworks/sglang-1.0 sglang==1.0.1
  "$deps/venv/bin/uv" pip install --quiet --no-cache --no-deps --python "$python" --target "$deps/frameworks/needs" \
    -r tests/python/frameworks/requirements.txt
}

# uv takes a fraction of pip's time over PyTorch.
install_requirements() {
  [[ -x $deps/venv/bin/uv ]] || "$python" -m pip install --quiet --disable-pip-version-check uv
  "$deps/venv/bin/uv" pip install --quiet --no-cache --python "$python" -r "$1"
}
