"""The package over the emulator."""

import ctypes
import os
from pathlib import Path

import ingot_kernels
from places import BUILD, CACHE, FAKE_DRIVER


def use_emulator(monkeypatch, capability=(9, 0)):
    """A new runtime over an emulated GPU, which reads tensors where they are in host memory."""
    monkeypatch.setenv("INGOT_DRIVER", str(BUILD / "lib/libingot_emulator.so"))
    monkeypatch.setenv("INGOT_EMULATOR_HOST_MEMORY", "1")
    monkeypatch.setenv("INGOT_EMULATOR_TARGET", target := "sm_{}{}a".format(*capability))
    monkeypatch.setenv("INGOT_EMULATOR_NVRTC", os.environ.get("INGOT_TEST_NEWER_NVRTC", "libnvrtc.so.13"))
    monkeypatch.setenv("INGOT_FAKE_SMS", "4")
    # The emulator's GPU is the fake driver's, which lasts as long as the process.
    driver = ctypes.CDLL(FAKE_DRIVER)
    for field, number in zip((driver.fake_major, driver.fake_minor), capability, strict=True):
        field.restype = ctypes.POINTER(ctypes.c_int)
        monkeypatch.setattr(field().contents, "value", number)
    ingot_kernels.configure(
        cache_dir=Path(CACHE) / f"emulated/python-{target}", nvrtc=BUILD / "lib/libingot_emulator_nvrtc.so"
    )
