"""That a dry run fails for a fault on the host, and not for a wrong value. .ci/run has the run that must pass."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FAKE_DRIVER = ROOT / "build/lib/libingot_fake_driver.so"
FP4_TEST = "a batch-invariant FP4 product is right*"


def run(*command, **env):
    env = {**os.environ, **{name: str(value) for name, value in env.items()}}
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, timeout=600)


def suite(test, **env):
    dry = {"INGOT_DRY_RUN": 1, "INGOT_DRIVER": FAKE_DRIVER, "INGOT_FAKE_GPU": "10.0", "INGOT_CUDNN": "off"}
    return run("build/bin/ingot_gpu_tests", test, **{**dry, "INGOT_NCCL": "/absent/libnccl.so", **env})


def test_a_wrong_value_is_counted_and_passes():
    result = suite(FP4_TEST)
    assert result.returncode == 0 and "0 faults on the host and 1 wrong values" in result.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"INGOT_MM_FP4_BACKEND": "cudnn"}, "cudnn"), ({"INGOT_FAKE_NO_LAUNCH": 1}, "launch")],
    ids=["no route", "a refused launch"],
)
def test_a_fault_on_the_host_fails(fault, message):
    result = suite(FP4_TEST, **fault)
    assert result.returncode == 1 and "HOST FAULT" in result.stdout and message in result.stdout


def test_a_missing_driver_function_fails_even_after_a_launch(tmp_path):
    driver = tmp_path / "driver.so"
    driver.write_bytes(FAKE_DRIVER.read_bytes().replace(b"cuMemcpyDtoHAsync", b"cuMemcpyDtoHAsynk"))
    result = suite(FP4_TEST, INGOT_DRIVER=driver)
    assert result.returncode == 1 and "cuMemcpyDtoHAsync" in result.stdout and " 0 launches" not in result.stdout


@pytest.mark.parametrize("test", ["the NCCL route runs over the real*", "F4: cuDNN is right*"])
def test_a_test_that_does_not_apply_is_named_and_passes_unless_there_is_no_gpu(test):
    result = suite(test)
    assert result.returncode == 0 and f"NOT APPLICABLE: {test[:-1]}" in result.stdout
    result = suite(test, INGOT_FAKE_GPU="8.0")
    assert result.returncode == 77 and f"SKIPPED: {test[:-1]}" in result.stdout


def test_only_the_fake_driver_excuses_wrong_values():
    assert suite(FP4_TEST, INGOT_DRIVER="libm.so.6").returncode != 0


def test_with_no_supported_gpu_the_script_fails_names_each_step_and_records_nothing():
    record = (ROOT / "kernels/proof.json").read_bytes()
    result = run("tools/prove.sh", "--dry-run", "sm_80")
    assert result.returncode == 1 and f"  SKIPPED: {FP4_TEST[:-1]}" in result.stdout
    assert "FAILED: build/bin/ingot_gpu_tests" in result.stdout
    assert "FAILED: build/bin/ingot bench --op sampling" in result.stdout
    assert "  SKIPPED: compute-sanitizer" in result.stdout and "  SKIPPED: tuning" in result.stdout
    assert (ROOT / "kernels/proof.json").read_bytes() == record
