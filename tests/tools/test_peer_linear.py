"""The peer benchmark's dense layers and its check, on the CPU."""

import sys

import pytest
from conftest import ROOT

torch = pytest.importorskip("torch")
sys.path += [str(ROOT / "tools/peer_bench"), str(ROOT / "build/python")]
import linear_suite  # noqa: E402
from linear_suite import Library, Shape, exact  # noqa: E402
from moe_floor import Rates  # noqa: E402


def test_the_default_shapes_are_the_workloads_in_block_fp8():
    shapes = linear_suite.read_shapes(None, [])
    assert len(shapes) == 25 and Shape("n2112_k7168_m64", 64, 2112, 7168) in shapes


def test_a_peer_that_mistakes_the_scales_or_refuses_is_named(monkeypatch):
    monkeypatch.setattr(linear_suite, "captured", lambda call: call)
    monkeypatch.setattr(linear_suite, "event_times", lambda calls, _: {name: [128.0] for name in calls})
    monkeypatch.setattr(linear_suite, "gpu_rates", lambda: Rates(256 * 256, 1e9))
    runs = {"ingot": exact, "transposed": lambda x, weight, scale: exact(x, weight, scale.T), "absent": lambda: None}
    libraries = [Library(name, "0", run) for name, run in runs.items()]
    row = linear_suite.compare(Shape("small", 3, 256, 256), libraries, 1, seed=1, device="cpu")
    ingot, transposed, absent = row["libraries"].values()
    assert (row["floor_us"], ingot["us"], ingot["agrees"], transposed["agrees"]) == (1, 2, True, False)
    assert "TypeError" in absent["refused"]
