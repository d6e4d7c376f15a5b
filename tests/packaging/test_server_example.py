"""tools/examples/server, by the recipe in docs/cache.md."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from shared_cache import copy_programs


def local_architecture():
    query = ["nvidia-smi", "--id=0", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True).stdout.strip() if shutil.which(query[0]) else None
    return answer if answer in ("9.0", "10.0", "10.3", "10.7") else None


GPU = local_architecture()
NO_NVRTC = "/nonexistent/libnvrtc.so"


@pytest.fixture
def image(shop):
    """The installed package, the server, and a cache that was prewarmed with no driver and cannot be written."""
    if not (Path(shop.cuda_root) / "bin/nvcc").exists():
        pytest.skip("the example takes the CUDA runtime from a toolkit")
    prefix, build = shop.folder / "prefix", shop.folder / "build"
    shop.run("cmake", "--install", shop.build, "--prefix", prefix)
    options = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCUDAToolkit_ROOT={shop.cuda_root}", "-DCMAKE_BUILD_TYPE=Release"
    shop.run("cmake", "-S", shop.root / "tools/examples/server", "-B", build, "-GNinja", *options)
    shop.run("cmake", "--build", build)
    cache = copy_programs(shop.folder / "prewarmed", GPU or "9.0", but_op="moe_routing")
    prewarm = prefix / "bin/ingot", "prewarm", "--arch", GPU or "9.0"
    shop.run(*prewarm, "--cache-dir", cache, INGOT_DRIVER="/nonexistent/libcuda.so")
    shop.run("chmod", "-R", "a-w", cache)
    shop.run(*prewarm, "--readonly-cache-dir", cache, "--check", INGOT_NVRTC=NO_NVRTC)
    yield build / "server", cache
    shop.run("chmod", "-R", "u+w", cache)


def serve(server, *arguments, **env):
    env = {**os.environ, "INGOT_NVRTC": NO_NVRTC, "INGOT_CACHE_DIR": server.parent / "unused", **env}
    return subprocess.run([server, *arguments], env=env, capture_output=True, text=True, timeout=600)


def test_it_builds_against_the_installed_package_and_links_no_compiler(shop, image):
    server, cache = image
    assert shop.libraries_needed_by(server) & {"ingot", "nvrtc", "cuda"} == {"ingot"}
    assert serve(server, cache, "many").stderr.startswith("usage:")
    without_gpu = serve(server, cache, CUDA_VISIBLE_DEVICES="")
    assert (without_gpu.returncode, without_gpu.stderr[:13]) == (1, "server: CUDA:")


@pytest.mark.skipif(not GPU, reason="there is no GPU that Ingot supports")
def test_a_million_calls_compile_nothing_and_take_no_more_memory(shop, image):
    server, cache = image
    result = serve(server, cache, LD_DEBUG="files")
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    print(result.stdout)
    assert "served: 1000000 calls" in result.stdout
    assert "libcuda.so" in result.stderr and "libnvrtc" not in result.stderr.replace(NO_NVRTC, "")
    cold = serve(server, shop.folder / "empty")
    assert cold.returncode == 1 and "prewarm" in cold.stderr
