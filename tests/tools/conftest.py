"""Runs the built `ingot` command as a user would, in a scratch home."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from shared_cache import BUILD, SHARED_CACHE, copy_programs

ROOT = Path(__file__).resolve().parents[2]


class Ingot:
    def __init__(self, home):
        self.home = home
        self.cache = home / "cache"
        self.env = {k: v for k, v in os.environ.items() if k == "INGOT_NVRTC" or not k.startswith(("INGOT_", "XDG_"))}
        # No test may depend on whether this machine has a GPU.
        self.env.update(HOME=str(home), INGOT_CACHE_DIR=str(self.cache), INGOT_DRIVER=str(home / "no-driver.so"))
        # So that a test can preload a library into a sanitised build.
        self.env["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"

    def start(self, *args, **env):
        merged = {k: str(v) for k, v in {**self.env, **env}.items() if v is not None}
        command = [BUILD / "bin/ingot", *map(str, args)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=merged, cwd=self.home, stdout=pipe, stderr=pipe, text=True)

    def __call__(self, *args, status=0, **env):
        with self.start(*args, **env) as process:
            try:
                out, err = process.communicate(timeout=120)
            finally:
                process.kill()
        assert process.returncode == status, err
        return subprocess.CompletedProcess(args, status, out, err)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def write(self, name, content):
        path = self.home / name
        if not isinstance(content, (str, bytes)):
            content = json.dumps(content, indent=1)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def table(self, name, *rules):
        return self.write(name, {"schema": 1, "op": "grouped_fp8_gemm", "rules": list(rules)})

    def entries(self):
        return sorted(self.cache.glob("v1/*/*.bin"))


@pytest.fixture
def ingot(tmp_path):
    return Ingot(tmp_path)


@pytest.fixture(scope="session")
def complete_cache(tmp_path_factory):
    return copy_programs(tmp_path_factory.mktemp("complete") / "cache")


@pytest.fixture
def warm(ingot, complete_cache):
    subprocess.run(["cp", "-r", complete_cache, ingot.cache], check=True)
    return ingot


@pytest.fixture
def fake_gpu():
    return lambda capability: {"INGOT_DRIVER": BUILD / "lib/libingot_fake_driver.so", "INGOT_FAKE_GPU": capability}


@pytest.fixture
def workload():
    return ROOT / "tools/bench/workloads/grouped_fp8_gemm.json"


@pytest.fixture
def shared_cache():
    return SHARED_CACHE
