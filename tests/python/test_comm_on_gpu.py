"""The fused all-reduce from Python, with ranks as processes of torch.distributed, and as threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from ingot_kernels import comm, gemm, quantization
from places import CACHE, ROOT

pytestmark = pytest.mark.usefixtures("gpu")
Pattern = comm.AllReduceFusionPattern


def on_ranks(world, action):
    with ThreadPoolExecutor(world) as pool:
        return list(pool.map(action, range(world)))


def workspaces_of_threads(world, tokens, hidden):
    barrier, sent = threading.Barrier(world, timeout=100), [None] * world

    def create(rank):
        def all_gather(mine):
            sent[rank] = mine
            barrier.wait()
            gathered = list(sent)
            barrier.wait()
            return gathered

        return comm.create_allreduce_fusion_workspace(
            "auto", world, rank, tokens, hidden, all_gather=all_gather, max_sms=32, timeout_seconds=5, no_preload=True
        )

    return on_ranks(world, create)


def norm_of(residual, gamma):
    return torch.nn.functional.rms_norm(residual.double(), gamma.shape, gamma.double(), 1e-6)


def rows(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


@pytest.mark.parametrize("use_oneshot", [True, False])
def test_graphs_of_two_ranks_feed_the_fp4_gemm(use_oneshot):
    tokens, hidden = 5, 1024
    workspaces, streams = workspaces_of_threads(2, tokens, hidden), [torch.cuda.Stream() for _ in range(2)]
    x, residual, gamma, factor = (
        rows(2, tokens, hidden),
        rows(tokens, hidden),
        rows(hidden),
        torch.tensor([64.0]).cuda(),
    )
    outputs = [
        {
            "residual_out": torch.empty_like(residual),
            "norm_out": torch.empty_like(residual),
            "quant_out": x.new_empty(tokens, hidden // 2, dtype=torch.uint8),
            "scale_out": x.new_empty(128, hidden // 16, dtype=torch.uint8),
        }
        for _ in range(2)
    ]
    given = {"residual_in": residual, "rms_gamma": gamma, "scale_factor": factor, "use_oneshot": use_oneshot}
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    for rank, graph in enumerate(graphs):
        with torch.cuda.graph(graph):
            comm.allreduce_fusion(
                x[rank], workspaces[rank], Pattern.kARResidualRMSNormOutFP4Quant, **given, **outputs[rank]
            )
    weights, weight_scales = quantization.nvfp4_quantize(rows(64, hidden), factor)
    for _ in range(3):
        x.normal_()
        torch.cuda.synchronize()
        for graph, stream in zip(graphs, streams, strict=True):
            with torch.cuda.stream(stream):
                graph.replay()
        torch.cuda.synchronize()
        for out, workspace in zip(outputs, workspaces, strict=True):
            workspace.check()
            assert torch.equal(out["residual_out"], x[0] + x[1] + residual)
            torch.testing.assert_close(
                out["norm_out"].double(), norm_of(out["residual_out"], gamma), rtol=2**-8, atol=0
            )
            codes, scales = quantization.nvfp4_quantize(out["norm_out"], factor)
            fused = gemm.mm_fp4(out["quant_out"], weights.T, out["scale_out"], weight_scales.T)
            assert torch.equal(fused, gemm.mm_fp4(codes, weights.T, scales, weight_scales.T))
    for workspace in workspaces:
        workspace.destroy()


def test_a_compiled_call_gives_the_stand_alone_quantisers_groups():
    workspace = comm.create_allreduce_fusion_workspace(world_size=1, rank=0, max_token_num=6, hidden_dim=640)

    def layer(x, gamma):
        codes = torch.empty_like(x, dtype=torch.float8_e4m3fn)
        words = x.new_empty_strided((6, 2), (1, 8), dtype=torch.int32)
        norm = comm.allreduce_fusion(x, workspace, 9, rms_gamma=gamma, quant_out=codes, scale_out=words)
        return norm, codes, words

    x, gamma = rows(6, 640), rows(640)
    norm, codes, words = torch.compile(layer, fullgraph=True, backend="aot_eager")(x, gamma)
    torch.testing.assert_close(norm.double(), norm_of(x, gamma), rtol=2**-8, atol=0)
    wanted_codes, wanted_words = quantization.quantize_fp8(norm, scale_format="ue8m0", scale_layout="mn_major")
    assert torch.equal(codes.view(torch.uint8), wanted_codes.view(torch.uint8)) and torch.equal(words, wanted_words)


@pytest.mark.parametrize(("backend", "world"), [("gloo", 2), ("nccl", 1)])
def test_the_manuals_example_over_torch_distributed(run_python, tmp_path, backend, world):
    example = (ROOT / "docs/allreduce.md").read_text().split("```python")[1].split("```")[0]
    script = """
        import sys, torch
        backend, world, rank = {backend!r}, {world}, {rank}
        torch.cuda.set_device(rank % torch.cuda.device_count())
        torch.distributed.init_process_group(backend, "file://{store}", world_size=world, rank=rank)
        torch.manual_seed(0)
        inputs = torch.randn(world + 1, 9, 7168, device="cuda", dtype=torch.bfloat16)
        x, residual, gamma = inputs[rank], inputs[world].clone(), torch.ones(7168, device="cuda", dtype=torch.bfloat16)
        exec({example!r})
        assert torch.equal(residual, inputs[:world].sum(0) + inputs[world]) and y.isfinite().all()
        if backend == "nccl":
            assert torch.equal(comm.allreduce_fusion(residual, workspace, 1, rms_gamma=gamma, algorithm="nccl"), y)
        torch.cuda.synchronize()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
        workspace.check()
        workspace.destroy()
        print("done")
    """

    def run(rank):
        filled = script.format(backend=backend, world=world, rank=rank, store=tmp_path / "store", example=example)
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        return run_python(filled, fake_driver=False, INGOT_CACHE_DIR=CACHE, **loopback)

    assert all(output.endswith("done\n") for output in on_ranks(world, run))
