"""The package over the emulator."""

import os
from pathlib import Path

import ingot_kernels
from places import BUILD, CACHE


def use_emulator(monkeypatch):
    """A new runtime over an emulated Hopper, which reads tensors where they are in host memory."""
    monkeypatch.setenv("INGOT_DRIVER", str(BUILD / "lib/libingot_emulator.so"))
    monkeypatch.setenv("INGOT_EMULATOR_HOST_MEMORY", "1")
    monkeypatch.setenv("INGOT_EMULATOR_TARGET", "sm_90a")
    monkeypatch.setenv("INGOT_EMULATOR_NVRTC", os.environ.get("INGOT_TEST_NEWER_NVRTC", "libnvrtc.so.13"))
    monkeypatch.setenv("INGOT_FAKE_SMS", "4")
    ingot_kernels.configure(cache_dir=Path(CACHE) / "emulated/python", nvrtc=BUILD / "lib/libingot_emulator_nvrtc.so")
