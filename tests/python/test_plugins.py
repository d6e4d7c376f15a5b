"""The plug-ins, loaded through the wheel's entry points into the frameworks that tools/setup.sh installs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from fake_gpu import aligned, empty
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


def write_distribution(folder, name, version, entry_points=""):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (info / "entry_points.txt").write_text(entry_points)


@pytest.fixture
def python_in(tmp_path):
    """Runs Python with a framework, and with Ingot registered as its wheel would be."""
    tomllib = pytest.importorskip("tomllib")
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    entry_points = "".join(f"[{group}]\ningot = {names['ingot']}\n" for group, names in groups.items())
    write_distribution(tmp_path, "ingot_kernels", "0", entry_points)

    def run(framework, *arguments, switch, **variables):
        if not (FRAMEWORKS / framework).is_dir():
            pytest.skip("setup_frameworks in tools/setup.sh installs the frameworks")
        path = [tmp_path, BUILD / "python", HERE, FRAMEWORKS / framework, FRAMEWORKS / "needs"]
        path += [ROOT / "tools" / folder for folder in ("vllm_bench", "peer_bench", "examples/qwen3_moe")]
        env = {**os.environ, **OFFLINE, "INGOT_SERVE": switch, "PYTHONPATH": os.pathsep.join(map(str, path))}
        env |= {"XDG_CACHE_HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", "VLLM_USE_FLASHINFER_SAMPLER": "0"}
        env |= variables
        result = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True, timeout=600)
        return result.returncode, result.stdout + result.stderr

    return run


@pytest.mark.parametrize("framework", ["vllm-0.26", "vllm-0.36", "sglang-1.0"])
def test_the_frameworks_own_layers_choose_and_call_ingot(python_in, tmp_path, framework):
    write_distribution(tmp_path, "hopper_host", "0", "[vllm.platform_plugins]\nhopper = hopper_host:vllm_platform")
    tests = HERE / f"frameworks/in_{framework.partition('-')[0]}.py"
    status, output = python_in(framework, "-m", "pytest", "-q", "--tb=short", tests, switch="all,allreduce")
    assert status == 0, output


@pytest.mark.parametrize("framework", ["vllm-0.26", "sglang-1.0"])
def test_the_frameworks_own_layers_are_right_on_a_gpu(gpu, python_in, framework):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the sampler, and the choice of vLLM's kernels to compare with, are for sm_90")
    visible = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
    tests = HERE / f"frameworks/in_{framework.partition('-')[0]}_on_gpu.py"
    status, output = python_in(framework, "-m", "pytest", "-q", "--tb=short", "-rPs", tests, switch="all", **visible)
    print(output)
    assert status == 0, output


# One process, since importing a framework is most of the time. What stops a server is what its loader lets through.
START_THREE_TIMES = """
import importlib, importlib.metadata, os, sys
plugins = importlib.import_module(sys.argv[1])

def start():
    try:
        getattr(importlib.reload(plugins), sys.argv[2])()
    except BaseException as error:
        return str(error)
    return "serving"

assert start() == "serving" and "ingot_plugins" in sys.modules and "ingot_kernels" not in sys.modules
os.environ["INGOT_SERVE"], sys.modules["ingot_kernels"] = "moe", None
assert "import of ingot_kernels halted" in start()
importlib.metadata.version = lambda _: "0.27.0"
assert "but 0.27.0 is installed" in start()
"""


@pytest.mark.parametrize(
    ("framework", "loader"),
    [("vllm-0.26", "vllm.plugins load_general_plugins"), ("sglang-1.0", "sglang.srt.plugins load_plugins")],
)
def test_only_with_the_switch_does_a_damaged_runtime_or_an_unknown_release_stop_a_server(python_in, framework, loader):
    status, output = python_in(framework, "-c", START_THREE_TIMES, *loader.split(), switch="")
    assert status == 0, output


def test_a_misspelt_switch_is_refused(monkeypatch):
    import ingot_plugins

    monkeypatch.setenv("INGOT_SERVE", "moe, sampler")
    with pytest.raises(
        ValueError, match="INGOT_SERVE must be a list of all, moe, linear, rope, sampling, .* 'sampler'"
    ):
        ingot_plugins.load_into_vllm()


def test_all_leaves_out_the_all_reduce(monkeypatch):
    import ingot_plugins

    monkeypatch.setenv("INGOT_SERVE", "all")
    assert ingot_plugins._requested_parts() == {"moe", "linear", "rope", "sampling", "step", "fp4"}


@pytest.mark.parametrize(("world", "mebibytes"), [(2, 64), (4, 2), (8, 0.5)])
def test_the_all_reduce_leaves_to_the_server_what_its_routes_would_give_to_nccl(fake, world, mebibytes):
    from ingot_plugins import _allreduce

    assert _allreduce._most_rows(world) * _allreduce._ROW_BYTES == mebibytes * 2**20


def test_bad_data_at_every_step_is_logged_ever_more_rarely_and_never_in_a_capture(fake, monkeypatch, caplog):
    from ingot_plugins import _serving

    monkeypatch.setattr(_serving, "_logged_events", 0)
    _serving.draw(empty(2, 100), top_k=None, top_p=None)
    for step in range(1, 101):
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda step=step: step == 1)
        fake.last.invalid[0] += 1
        _serving.log_invalid_data()
    assert [record.args[1] for record in caplog.records] == [2, 5, 11, 23, 47, 95]


@pytest.mark.parametrize(("dtype", "launches"), [(torch.float8_e4m3fn, 4), (torch.bfloat16, 3)])
def test_the_experts_trace_in_place_and_do_not_release_the_next_kernel(fake, allocated, dtype, launches):
    from ingot_plugins import _moe

    layer = torch.nn.Module()
    for name, rows in (("w13_weight", 256), ("w2_weight", 128)):
        setattr(layer, name, torch.nn.Parameter(aligned(2, rows, 128, dtype=dtype), False))
        if dtype != torch.bfloat16:
            setattr(layer, f"{name}_scale_inv", torch.nn.Parameter(empty(2, rows // 128, 1), False))
    assert _moe.take_over(layer, top_k=1, dtype=torch.bfloat16, activation="swiglu") is None
    x, ids, before = aligned(9, 128, dtype=torch.bfloat16), empty(9, 1, dtype=torch.int32), fake.launches
    weights = empty(9, 1)
    torch.compiler.reset()
    torch.compile(lambda: _moe.run(layer, x, ids, weights, x), backend="eager", fullgraph=True)()
    assert (fake.launches - before, fake.last.release_early) == (launches, False)
