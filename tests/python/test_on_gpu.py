"""Results, streams, graphs and torch.compile on a real GPU."""

import json
import os
import subprocess
import sys

import ingot_kernels
import pytest
import torch
from ingot_kernels import Operator, gemm, quantization
from places import BUILD, ROOT

pytestmark = pytest.mark.usefixtures("gpu")
UNTOUCHED = 777.0


def problem(rows=(100, 0, 260, 1), n=264, k=400, m=768):
    labels = torch.full((m,), -1, dtype=torch.int32)
    start = 0
    for expert, count in enumerate(rows):
        labels[start : start + count] = expert
        start += -(-count // 128) * 128
    with torch.device("cuda"):
        return {
            "a": torch.randn(m, k).to(torch.float8_e4m3fn),
            "b": torch.randn(len(rows), n, k).to(torch.float8_e4m3fn),
            "a_scale": torch.rand(m, -(-k // 128)) + 0.5,
            "b_scale": torch.rand(len(rows), -(-n // 128), -(-k // 128)) + 0.5,
            "m_indices": labels.cuda(),
            "out": torch.full((m, n), UNTOUCHED, dtype=torch.bfloat16),
        }


def check(t, result=None):
    _, n, k = t["b"].shape
    a = t["a"].double() * t["a_scale"].repeat_interleave(128, 1)[:, :k]
    b = t["b"].double() * t["b_scale"].repeat_interleave(128, 1).repeat_interleave(128, 2)[:, :n, :k]
    live = t["m_indices"] >= 0
    wanted = torch.einsum("mk,mnk->mn", a[live], b[t["m_indices"][live]])
    if result is None:
        result = t["out"]
        assert (result[~live] == torch.tensor(UNTOUCHED, dtype=torch.bfloat16)).all()
    errors = (result[live] - wanted).norm(dim=1) / wanted.norm(dim=1)
    assert errors.max() < 0.003


def as_deep_gemm(a, b, a_scale, b_scale, m_indices, out):
    gemm.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), (b, b_scale), out, m_indices)


@pytest.mark.parametrize("mn_major", [False, True])
@pytest.mark.parametrize("k", [128, 400, 512])
@pytest.mark.parametrize(
    "call", [as_deep_gemm, gemm.group_deepgemm_fp8_nt_groupwise, gemm.group_gemm_fp8_nt_groupwise_contiguous]
)
def test_the_familiar_calls_match_the_reference(call, k, mn_major):
    t = problem(k=k, m=770)
    if mn_major:
        t["a_scale"] = gemm.get_mn_major_tma_aligned_tensor(t["a_scale"])
        t["b_scale"] = t["b_scale"].mT.contiguous().mT
    t["b"] = torch.nn.Parameter(t["b"], requires_grad=False)
    call(**t)
    check(t)


class OlderTensor(torch.Tensor):
    __dlpack_c_exchange_api__ = None


@pytest.mark.parametrize("kind", [torch.Tensor, OlderTensor])
def test_a_call_waits_its_turn_on_the_current_stream(kind):
    t = problem()
    real_a = t["a"].clone()
    gemm.prepare_grouped_fp8_gemm(**t)
    t["a"].zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        t["a"].copy_(real_a)
        gemm.grouped_fp8_gemm(**{name: tensor.as_subclass(kind) for name, tensor in t.items()})
    torch.cuda.synchronize()
    check(t)


def test_a_graph_captures_even_a_first_call_and_replays_on_new_data():
    t, later = problem(), problem(rows=(5, 300, 0, 129))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        as_deep_gemm(**t)
        allocated = gemm.group_deepgemm_fp8_nt_groupwise(**{**t, "out": None})
    for name, tensor in t.items():
        tensor.copy_(later[name])
    graph.replay()
    check(t)
    check(t, allocated)


def test_a_prepared_call_runs_on_new_tensors():
    own, other = problem(), problem(rows=(5, 300, 0, 129))
    prepared = gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous(**own, alignment=128, validate_indices=True)
    prepared.launch(**other)
    prepared.launch()
    check(own)
    check(other)


def test_a_bad_label_gives_nan_and_is_reported():
    t = problem()
    t["m_indices"][3] = 99
    status = torch.zeros(1, dtype=torch.int32, device="cuda")
    out = gemm.grouped_fp8_gemm(**{**t, "out": None}, status=status)
    with pytest.raises(ingot_kernels.Error, match="grouped_fp8_gemm met a label"):
        ingot_kernels.check()
    assert status.item() & gemm.LABEL_OUT_OF_RANGE and out[3].isnan().all() and not out[100:128].any()
    t["m_indices"][3] = -1
    check(t, out)


def test_under_flashinfers_name_a_run_may_start_at_any_row():
    t = problem(m=768)
    t["m_indices"] = torch.randint(4, (768,), dtype=torch.int32, device="cuda").sort().values
    gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous(**t, validate_indices=True).launch()
    ingot_kernels.check()
    check(t)


def test_a_scale_of_zero_packs_to_a_product_of_zero():
    t = problem()
    t["a_scale"] = quantization.pack_ue8m0(torch.zeros_like(t["a_scale"]))
    t["b_scale"] = quantization.pack_ue8m0(torch.ones_like(t["b_scale"]))
    largest = gemm.grouped_fp8_gemm(**{**t, "out": None}).abs().max()
    ingot_kernels.check()
    # Blackwell's tensor cores take the least code for 2^-127.
    assert largest <= (0 if torch.cuda.get_device_capability() == (9, 0) else 2**-110)


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"mode": "reduce-overhead"}])
def test_calls_run_inside_a_compiled_function(options):
    rms_norm = Operator("rms_norm")

    @torch.compile(fullgraph=True, **options)
    def layer(a, b, a_scale, b_scale, m_indices, out):
        halved = gemm.get_mn_major_tma_aligned_tensor(a_scale / 2)
        as_deep_gemm(a, b, a_scale, b_scale, m_indices, out)
        doubled = 2 * gemm.group_deepgemm_fp8_nt_groupwise(a, b, halved, b_scale, m_indices, valid_rows=len(a) // 2)
        normed = torch.empty_like(a_scale)
        rms_norm(x=a_scale + 1, weight=b_scale[0, 0] * 2, out=normed, eps=0.25)
        return doubled, normed + 1

    for m in (768, 768, 768, 898):
        t = problem(m=m)
        doubled, normed = layer(**t)
        check(t)
        check(t, doubled)
        wanted = torch.nn.functional.rms_norm(t["a_scale"] + 1, [4], t["b_scale"][0, 0] * 2, eps=0.25)
        torch.testing.assert_close(normed, wanted + 1)


@pytest.mark.parametrize("shape", [(1, 1), (13, 1000), (300, 7168), (0, 8)])
def test_the_example_operator_matches_pytorch(shape):
    x, weight = torch.randn(shape, device="cuda"), torch.randn(shape[1], device="cuda")
    out = torch.full_like(x, torch.nan)
    Operator("rms_norm")(x=x, weight=weight, out=out)
    torch.testing.assert_close(out, torch.nn.functional.rms_norm(x, shape[1:], weight, eps=1e-6))


def test_a_process_may_fork_after_importing_and_prewarming(run_python):
    script = """
        import os, torch, ingot_kernels
        ingot_kernels.prewarm("rms_norm", arch="sm_90,sm_100")
        if os.fork() == 0:
            x = torch.full((1, 4), 3.0, device="cuda")
            ingot_kernels.Operator("rms_norm")(x=x.clone(), weight=x[0].clone(), out=x, eps=0)
            print(round(x.sum().item()), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(script, fake_driver=False) == "12\n"


def test_bench_reads_a_recording(run_python, tmp_path, example):
    recording = tmp_path / "served.jsonl"
    script = """
        import torch, ingot_kernels
        from test_on_gpu import problem
        for hint in (None, 361): ingot_kernels.gemm.grouped_fp8_gemm(**problem(), valid_rows=hint)
        x = torch.ones(1, 4, device="cuda")
        ingot_kernels.Operator("rms_norm")(x=x, weight=x[0], out=x.clone())
    """
    run_python(script, fake_driver=False, INGOT_RECORD_SHAPES=recording)
    served = recording.read_text()
    command = [BUILD / "bin/ingot", "bench", "--json", "--shapes", recording, "--operators", example]
    env = {**os.environ, "INGOT_RECORD_SHAPES": str(recording), "INGOT_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert [row["correct"] for row in json.loads(result.stdout)["results"]] == [True, True]
    assert "skipped" in result.stderr and recording.read_text() == served


@pytest.mark.parametrize("error", [1.0, 1.05])
def test_the_peer_benchmark_times_a_peer_and_notices_a_wrong_one(tmp_path, error):
    (tmp_path / "deep_gemm.py").write_text(f"""
from ingot_kernels import gemm
from ingot_kernels.gemm import set_mk_alignment_for_contiguous_layout
__version__ = "stand-in"
def m_grouped_fp8_gemm_nt_contiguous(a, b, d, labels):
    for _ in range(3):
        gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d, labels)
    d *= {error}
""")
    command = [
        sys.executable,
        ROOT / "tools/peer_bench",
        "--name",
        "q35b_gate_up_t8",
        "--json",
        "r.json",
        "--chart",
        "r.svg",
    ]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "INGOT_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == (error != 1), result.stderr
    (row,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert row["libraries"]["deep_gemm"]["agrees"] == (error == 1)
    assert row["libraries"]["deep_gemm"]["us"] > row["libraries"]["ingot"]["us"] > 0
    assert row["best_peer"] == ("deep_gemm" if error == 1 else None)
    assert error != 1 or "q35b_gate_up_t8" in (tmp_path / "r.svg").read_text()


def test_the_example_in_the_manual_multiplies():
    names = {}
    exec((ROOT / "docs/python.md").read_text().split("```python")[1].split("```")[0], names)
    (a, a_scale), (b, b_scale) = names["a"], names["b"]
    check({"a": a, "b": b, "a_scale": a_scale, "b_scale": b_scale, "m_indices": names["m_indices"]}, names["d"])


def test_the_masked_and_indptr_calls_match_the_reference():
    t = problem(rows=(100, 3, 128, 1), m=512)
    counts = torch.tensor([100, 3, 128, 1], dtype=torch.int32, device="cuda")
    a, a_scale, out = (t[name].unflatten(0, (4, 128)) for name in ("a", "a_scale", "out"))
    gemm.m_grouped_fp8_gemm_nt_masked(
        (a, gemm.get_mn_major_tma_aligned_tensor(a_scale)), (t["b"], t["b_scale"]), out, counts, 50
    )
    check(t)

    t["m_indices"] = torch.arange(4, device="cuda", dtype=torch.int32).repeat_interleave(128)
    t["m_indices"][125:128] = 1
    offsets = torch.tensor([0, 125, 256, 384, 512], dtype=torch.int32, device="cuda")
    check(
        t,
        gemm.group_gemm_fp8_nt_groupwise(
            t["a"], t["b"], t["a_scale"].T.contiguous(), t["b_scale"].mT.contiguous(), offsets
        ),
    )


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("packed", [False, True])
def test_an_expert_layer_runs_from_bf16_through_swiglu_into_the_down_projection(packed, compiled):
    labels = problem()["m_indices"]
    x = torch.randn(768, 640, device="cuda", dtype=torch.bfloat16)
    gate_up = torch.randn(4, 1280, 640, device="cuda", dtype=torch.bfloat16) / 20
    down = torch.randn(4, 264, 640, device="cuda", dtype=torch.bfloat16)

    def quantised(weights):
        codes, scales = quantization.quantize_fp8_blocks(weights, power_of_two=packed)
        return codes, quantization.pack_ue8m0(
            scales, layout="mn_major", weight_rows=weights.shape[1]
        ) if packed else scales

    def layer(x, first, second):
        a, a_scale = gemm.per_token_cast_to_fp8(x, use_ue8m0=packed, use_packed_ue8m0=packed)
        hidden, hidden_scale = gemm.grouped_fp8_gemm_swiglu(a, first[0], a_scale, first[1], labels)
        return gemm.grouped_fp8_gemm(hidden, second[0], hidden_scale, second[1], labels)

    result = (torch.compile(layer, fullgraph=True) if compiled else layer)(x, quantised(gate_up), quantised(down))
    for expert in (0, 2, 3):
        gate, up = (x[labels == expert].double() @ gate_up[expert].double().T).chunk(2, dim=1)
        wanted = (torch.nn.functional.silu(gate) * up) @ down[expert].double().T
        # Six roundings to E4M3 enter, each of about 2.7%.
        assert (result[labels == expert] - wanted).norm() / wanted.norm() < 0.09
