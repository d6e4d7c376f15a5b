"""Builds from a copy of the working tree, which is gone by the time that anything runs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


class Workshop:
    root = ROOT
    build = BUILD
    version = re.search(r"project\(ingot VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    cuda_root = re.search(r"INGOT_CUDA_ROOT:PATH=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if k == "INGOT_NVRTC" or not k.startswith(("INGOT_", "PYTHON"))}
        self.env.update(INGOT_CACHE_DIR=folder / "cache", INGOT_DRIVER=BUILD / "lib/libingot_fake_driver.so")
        if self.cuda_root:
            self.env["CUDA_HOME"] = self.cuda_root

    def run(self, *command, **env):
        merged = {k: str(v) for k, v in {**self.env, **env}.items()}
        result = subprocess.run(command, env=merged, cwd=self.folder, capture_output=True, text=True, timeout=900)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def repository(self):
        copy = self.folder / "repository"
        for name in self.run("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
            if (ROOT / name).exists():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, copy / name)
        git = ["git", "-C", copy, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-b", "main"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            self.run(*git, *step)
        return copy

    def libraries_needed_by(self, file):
        return set(re.findall(r"NEEDED.*\[(?:lib)?(.+?)[.]so", self.run("readelf", "-d", file)))


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)
