import json
import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

from shared_cache import copy_programs

SYSTEM_LIBRARIES = {"c", "m", "dl", "pthread", "gcc_s", "stdc++", "ld-linux-x86-64", "ld-linux-aarch64"}

USE = """
import importlib.metadata, importlib.util, json, ingot_kernels
ingot_kernels.preload(device=0)
print(json.dumps({
    "versions": [ingot_kernels.__version__, importlib.metadata.version("ingot-kernels")],
    "torch": importlib.util.find_spec("torch") is not None,
    "counters": ingot_kernels.counters(),
}))
"""


def manylinux_wheel(shop, wheel):
    """By the recipe in docs/install.md."""
    auditwheel = sys.executable, "-m", "auditwheel"
    with_patchelf = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shop.run(*auditwheel, "repair", "--wheel-dir", "dist", wheel, PATH=with_patchelf)
    (repaired,) = (shop.folder / "dist").iterdir()
    (met,) = re.findall(r'platform tag: "(manylinux_\w+)"', " ".join(shop.run(*auditwheel, "show", repaired).split()))
    assert met in repaired.stem.split("-")[-1].split(".")
    return repaired


def test_pip_builds_a_small_manylinux_wheel_from_a_git_url_which_serves_with_nothing_else_installed(shop):
    repository = shop.repository()
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    # Optimising would double the time, and the other tests run optimised code.
    unoptimised = "--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE=-DNDEBUG"
    shop.run(*pip, "wheel", unoptimised, "--wheel-dir", "wheels", f"git+{repository.as_uri()}")
    shutil.rmtree(repository)
    wheel = manylinux_wheel(shop, *(shop.folder / "wheels").iterdir())
    assert wheel.stat().st_size < 10_000_000
    names = zipfile.ZipFile(wheel).namelist()
    notice = f"ingot_kernels-{shop.version}.dist-info/licenses/NOTICE"
    assert {"ingot_kernels/py.typed", "ingot_kernels/_core.pyi", notice} <= set(names)
    # A library that auditwheel had to copy in would need a notice too.
    assert not any(".libs/" in name for name in names)

    venv = shop.folder / "venv"
    shop.run(sys.executable, "-m", "venv", "--without-pip", venv)
    shop.run(*pip, "--python", venv / "bin/python", "install", "--no-index", wheel)
    entry_points = "import importlib.metadata as m\nfor e in m.entry_points(name='ingot'): e.load()(); print(e.group)"
    groups = shop.run(venv / "bin/python", "-c", entry_points).split()
    assert sorted(groups) == ["sglang.srt.plugins", "vllm.general_plugins"]
    (extension,) = venv.glob("lib/*/site-packages/ingot_kernels/_core*.so")
    for file in (extension, venv / "bin/ingot"):
        assert shop.libraries_needed_by(file) <= SYSTEM_LIBRARIES
    assert shop.run("nm", "-D", "--defined-only", "--format=just-symbols", extension).split() == ["PyInit__core"]

    copy_programs(shop.env["INGOT_CACHE_DIR"], but_op="moe_routing")
    built = json.loads(shop.run(venv / "bin/ingot", "prewarm", "--arch", "sm_90", "--json"))
    used = json.loads(shop.run(venv / "bin/python", "-c", USE, INGOT_NO_COMPILE=1))
    assert used["versions"] == [shop.version] * 2 and not used["torch"]
    assert used["counters"]["hits"] == built["compiled"] + built["cached"] and built["compiled"] > 0
