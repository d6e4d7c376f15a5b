import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
CACHE = os.environ.get("INGOT_TEST_CACHE_DIR", BUILD / "test-cache")
EXAMPLE = ROOT / "tools/examples/rms_norm"
FAKE_DRIVER = BUILD / "lib/libingot_fake_driver.so"
