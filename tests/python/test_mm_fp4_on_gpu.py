"""`mm_fp4` against PyTorch in float64: eager, on streams, in graphs and compiled."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from ingot_kernels import gemm
from places import ROOT
from torch.nn.functional import pad

pytestmark = pytest.mark.usefixtures("gpu")

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def tiled(scales):
    padded = pad(scales, (0, -scales.shape[1] % 4, 0, -len(scales) % 128))
    return padded.view(-1, 4, 32, padded.shape[1] // 4, 4).transpose(1, 3).reshape(padded.shape)


def random_rows(rows, k, block=16):
    """The data, its linear scales, and the values."""
    data = torch.randint(256, (rows, k // 2), dtype=torch.uint8, device="cuda")
    codes = (0x30, 0x44) if block == 16 else (126, 129)
    scales = torch.randint(*codes, (rows, k // block), dtype=torch.uint8, device="cuda")
    factors = scales.view(torch.float8_e4m3fn).double() if block == 16 else (scales.double() - 127).exp2()
    table = torch.tensor(E2M1 + [-x for x in E2M1], dtype=torch.float64, device="cuda")
    values = table[torch.stack((data & 15, data >> 4), -1).flatten(1).long()]
    return data, scales, values * factors.repeat_interleave(block, 1)


def problem(m, n=200, k=1056, block=16):
    """The first five arguments, and the two operands' values."""
    (a, a_scales, x), (b, b_scales, w) = random_rows(m, k, block), random_rows(n, k, block)
    alpha = torch.tensor(0.0123, device="cuda")
    return (a, b.T, tiled(a_scales), tiled(b_scales).T, alpha), (x, w * alpha)


def check(out, x, w):
    """To half a step of the output's type, and the truncation of FP32 sums."""
    wanted = x @ w.T
    tolerance = wanted.abs() * torch.finfo(out.dtype).eps / 2 + x.abs() @ w.abs().T * 2**-18 + 2**-25
    assert out.shape == wanted.shape and ((out - wanted).abs() <= tolerance).all()


def test_the_golden_product():
    data = torch.tensor([list(bytes.fromhex("1029B244E5667F78"))], dtype=torch.uint8, device="cuda")
    scales = tiled(data.new_tensor([[0x6D]])).view(torch.float8_e4m3fn)
    fp4, alpha = data.view(torch.float4_e2m1fn_x2), torch.tensor([2.0**-16], device="cuda")
    assert gemm.mm_fp4(fp4, fp4.T, scales, scales.T, alpha).item() == 29.375
    assert gemm.mm_fp4(data, data.T, scales, scales.T, alpha, torch.float16, backend="cutlass").item() == 29.328125


@pytest.mark.parametrize("m", [3, 300])
@pytest.mark.parametrize(("block", "dtype"), [(16, torch.bfloat16), (32, torch.float16)])
def test_products_match_pytorch(m, block, dtype):
    arguments, values = problem(m, block=block)
    check(gemm.mm_fp4(*arguments, dtype, block_size=block, use_nvfp4=block == 16), *values)


@pytest.mark.parametrize("m", [3, 300])
def test_bf16_activations_and_a_checkpoints_linear_scales(m):
    x, (b, scales, w) = torch.randn(m, 1056, device="cuda", dtype=torch.bfloat16), random_rows(200, 1056)
    check(gemm.mm_fp4(x, b.T, None, scales.T, b_scale_layout="linear"), x.double(), w)


@pytest.mark.parametrize("backend", ["ingot", "cublaslt", "cudnn"])
@pytest.mark.parametrize("m", [1, 300])
def test_fp16_activations_take_mxfp4_scales_that_fp16_cannot_hold(backend, m):
    x = torch.full((m, 32), 2.0**-10, dtype=torch.float16, device="cuda")
    ones = torch.full((8, 16), 0x22, dtype=torch.uint8, device="cuda")
    scales = ones.new_tensor([127 + 16, 127] * 4)
    options = {"block_size": 32, "use_nvfp4": False, "b_scale_layout": "linear", "backend": backend}
    assert gemm.mm_fp4(x, ones.T, None, scales, None, torch.float16, **options).tolist() == [[2048, 2**-5] * 4] * m


def test_the_example_in_the_manual():
    names = {}
    exec((ROOT / "docs/python.md").read_text().split("```python")[2].split("```")[0], names)
    assert names["y"].shape == (4, 4096) and names["y"].isfinite().all()


def test_calls_on_two_streams_have_a_workspace_each():
    problems = [problem(300) for _ in range(2)]
    streams = [torch.cuda.Stream() for _ in problems]
    torch.cuda.synchronize()
    results = []
    for (arguments, values), stream in list(zip(problems, streams, strict=True)) * 10:
        with torch.cuda.stream(stream):
            results.append((gemm.mm_fp4(*arguments), values))
    torch.cuda.synchronize()
    for out, values in results:
        check(out, *values)


def test_two_threads_launch_one_prepared_call():
    problems = [problem(300) for _ in range(2)]
    prepared = gemm.prepare_mm_fp4(*problems[0][0])
    torch.cuda.synchronize()

    def launches(arguments):
        a, b, a_descale, b_descale, _ = arguments
        with torch.cuda.stream(torch.cuda.Stream()):
            return [prepared(a, a_descale, torch.empty_like(prepared.out), b=b, b_descale=b_descale) for _ in range(20)]

    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(launches, (arguments for arguments, _ in problems)))
    torch.cuda.synchronize()
    for outputs, (_, values) in zip(results, problems, strict=True):
        for out in outputs:
            check(out, *values)


@pytest.mark.parametrize("m", [3, 300])
def test_a_graph_reads_its_tensors_afresh(m):
    arguments, _ = problem(m)
    prepared = gemm.prepare_mm_fp4(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = gemm.mm_fp4(*arguments), prepared()
    for _ in range(2):
        fresh, values = problem(m)
        for held, new in zip(arguments, fresh, strict=True):
            held.copy_(new)
        graph.replay()
        for out in outputs:
            check(out, *values)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_calls(mode):
    layer = torch.compile(lambda *arguments: gemm.mm_fp4(*arguments), fullgraph=True, mode=mode)
    for m in (300, 300, 300, 5):
        arguments, values = problem(m)
        check(layer(*arguments), *values)
