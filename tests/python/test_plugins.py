"""The plug-ins, loaded through the wheel's entry points into the frameworks that tools/setup.sh installs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
import torch
from fake_gpu import empty
from places import BUILD, ROOT

HERE = Path(__file__).parent
FRAMEWORKS = ROOT / ".deps/frameworks"
# The frameworks report usage and probe the network unless they are told not to.
OFFLINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}
LOAD_VLLM = "from vllm.plugins import load_general_plugins; load_general_plugins()"


def write_distribution(folder, name, version, entry_points=""):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(entry_points)


@pytest.fixture
def python_in(tmp_path):
    """Runs Python with a framework, and with Ingot registered as its wheel would be."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    entry_points = "".join(f"[{group}]\ningot = {names['ingot']}\n" for group, names in groups.items())
    write_distribution(tmp_path, "ingot_kernels", "0", entry_points)

    def run(framework, *arguments, switch):
        if not (FRAMEWORKS / framework).is_dir():
            pytest.skip("tools/test.sh installs the frameworks")
        path = [tmp_path, BUILD / "python", HERE, FRAMEWORKS / framework, FRAMEWORKS / "needs"]
        env = {**os.environ, **OFFLINE, "INGOT_SERVE": switch, "PYTHONPATH": os.pathsep.join(map(str, path))}
        env |= {"XDG_CACHE_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", "VLLM_USE_FLASHINFER_SAMPLER": "0"}
        result = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=600)
        return result.returncode, result.stdout + result.stderr

    return run


@pytest.mark.parametrize("framework", ["vllm-0.26", "vllm-0.36"])
def test_the_frameworks_own_layers_choose_and_call_ingot(python_in, tmp_path, framework):
    write_distribution(tmp_path, "hopper_host", "0", "[vllm.platform_plugins]\nhopper = hopper_host:vllm_platform")
    tests = HERE / f"frameworks/in_{framework.partition('-')[0]}.py"
    status, output = python_in(framework, "-m", "pytest", "-q", "--tb=short", tests, switch="all")
    assert status == 0, output


def test_without_the_switch_nothing_of_ingots_runtime_is_even_imported(python_in):
    check = "import sys; assert 'ingot_plugins' in sys.modules and 'ingot_kernels' not in sys.modules"
    status, output = python_in("vllm-0.26", "-c", f"{LOAD_VLLM}; {check}", switch="")
    assert status == 0, output


def test_an_unknown_release_stops_the_server(python_in, tmp_path):
    write_distribution(tmp_path, "vllm", "0.27.0")
    status, output = python_in("vllm-0.26", "-c", LOAD_VLLM, switch="moe")
    assert status != 0 and "knows vllm 0.26 and 0.36, but 0.27.0 is installed" in output


def test_a_runtime_that_cannot_be_imported_stops_the_server(python_in, tmp_path):
    (tmp_path / "ingot_kernels.py").write_text("raise ImportError('a damaged installation')")
    status, output = python_in("vllm-0.26", "-c", LOAD_VLLM, switch="moe")
    assert status != 0 and "a damaged installation" in output


def test_a_misspelt_switch_is_refused(monkeypatch):
    import ingot_plugins

    monkeypatch.setenv("INGOT_SERVE", "moe, sampler")
    with pytest.raises(ValueError, match="INGOT_SERVE must be 'all' or a list of moe, sampling, fp4, .* 'sampler'"):
        ingot_plugins.load_into_vllm()


def test_bad_data_at_every_step_is_logged_ever_more_rarely_and_never_in_a_capture(fake, monkeypatch, caplog):
    from ingot_plugins import _serving

    monkeypatch.setattr(_serving, "_logged_events", 0)
    _serving.draw(empty(2, 100), top_k=None, top_p=None)
    for step in range(1, 101):
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda step=step: step == 1)
        fake.last.invalid[0] += 1
        _serving.log_invalid_data()
    assert [record.args[1] for record in caplog.records] == [2, 5, 11, 23, 47, 95]
