"""The package from the build folder, or the installed one if there is none."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from places import BUILD, CACHE, EXAMPLE, FAKE_DRIVER

sys.path.insert(0, str(BUILD / "python"))
# So that ranks which are streams of one GPU run together.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


@pytest.fixture
def example():
    return EXAMPLE


@pytest.fixture
def fake(monkeypatch):
    """A new runtime over the fake driver, which has two GPUs."""
    import ingot_kernels
    from fake_gpu import FakeDriver

    driver = FakeDriver.open(FAKE_DRIVER)
    monkeypatch.setenv("INGOT_DRIVER", str(FAKE_DRIVER))
    monkeypatch.setenv("INGOT_CACHE_DIR", str(CACHE))
    ingot_kernels.configure(operator_dirs=EXAMPLE)
    return driver


@pytest.fixture
def allocated(monkeypatch):
    """The tensors that the package has asked PyTorch for."""
    from fake_gpu import OnGpu0, aligned

    made = []

    def new_empty(like, size, dtype=None):
        made.append(aligned(*([size] if isinstance(size, int) else size), dtype=dtype or like.dtype, on=type(like)))
        return made[-1]

    monkeypatch.setattr(OnGpu0, "new_empty", new_empty, raising=False)
    return made


@pytest.fixture
def gpu():
    """A new runtime over the real driver."""
    import ingot_kernels
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    ingot_kernels.configure(cache_dir=CACHE, operator_dirs=EXAMPLE)
    if torch.cuda.get_device_capability() not in ((9, 0), (10, 0), (10, 3), (10, 7)):
        pytest.skip("Ingot does not support this GPU")
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def place(request, monkeypatch):
    """Puts a tensor where kernels run: on the GPU, or else on the emulator, which runs them at `check()`."""
    import torch
    from emulated import use_emulator
    from fake_gpu import OnGpu0, aligned

    torch.manual_seed(0)
    if torch.cuda.is_available():
        request.getfixturevalue("gpu")
        return torch.Tensor.cuda
    use_emulator(monkeypatch)
    kept = request.getfixturevalue("allocated")  # until the kernels have run

    def place(tensor):
        kept.append(aligned(*tensor.shape, dtype=tensor.dtype, on=OnGpu0).copy_(tensor))
        return kept[-1]

    return place


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new process, on an empty cache, and returns what it prints."""

    def run(script, fake_driver=True, **env):
        env = {**os.environ, "INGOT_CACHE_DIR": tmp_path / "cache", "INGOT_OPERATORS": EXAMPLE, **env}
        env["PYTHONPATH"] = os.pathsep.join([str(BUILD / "python"), str(Path(__file__).parent), *sys.path])
        if fake_driver:
            env["INGOT_DRIVER"] = FAKE_DRIVER
        command = [sys.executable, "-c", textwrap.dedent(script)]
        result = subprocess.run(
            command, env={k: str(v) for k, v in env.items()}, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
