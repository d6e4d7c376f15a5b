"""DeepGEMM's and FlashInfer's calls that do more than rename an argument, against FP32 on a GPU or the emulator."""

import ingot_kernels
import numpy as np
import pytest
import torch
from checkpoints import E2M1
from ingot_kernels import ArgumentError, Error, comm, gemm, sampling
from ingot_kernels import quantization as q
from torch.utils._python_dispatch import TorchDispatchMode

BF16, E4M3, INT32 = torch.bfloat16, torch.float8_e4m3fn, torch.int32
N, K = 256, 640


class InStreamOrder(TorchDispatchMode):
    """The emulator runs kernels late. So they run before each of PyTorch's own, whose results outlive them."""

    def __init__(self):
        super().__init__()
        self.kept, self.complaints = [], []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        try:
            ingot_kernels.check()
        except Error as error:
            self.complaints.append(str(error))
        self.kept.append(function(*arguments, **keywords or {}))
        return self.kept[-1]


@pytest.fixture
def complaints(place):
    """Gives what `check` has had to say. Each test must take it, or there must be none."""
    mode = InStreamOrder()

    def take():
        with mode:
            torch.zeros(())
        said, mode.complaints = " ".join(mode.complaints), []
        return said

    if torch.cuda.is_available():
        yield take
    else:
        with mode:
            yield take
    assert not take()


pytestmark = pytest.mark.usefixtures("complaints")


@pytest.fixture
def alignment_of_32():
    gemm.set_mk_alignment_for_contiguous_layout(32)
    yield
    gemm.set_mk_alignment_for_contiguous_layout(gemm.get_theoretical_mk_alignment_for_contiguous_layout(20, 4))


def host(tensor):
    return tensor.cpu().as_subclass(torch.Tensor).clone()


def operand(*shape, height=1):
    """Codes, their scales, which are powers of two, and their values."""
    codes = torch.randn(shape).to(E4M3)
    scales = 2.0 ** torch.randint(-3, 3, (*shape[:-2], -(-shape[-2] // height), -(-shape[-1] // 128)))
    spread = scales.repeat_interleave(height, -2).repeat_interleave(128, -1)
    return codes, scales, codes.float() * spread[..., : shape[-2], : shape[-1]]


def assert_near(got, wanted, roundings=1):
    errors = (host(got).float() - wanted).norm(dim=-1) / wanted.norm(dim=-1)
    assert errors.max() < roundings * 2**-8


def filled(place, *shape):
    return place(torch.full(shape, 7.0, dtype=BF16))


@pytest.mark.parametrize("m", [1, 37])
@pytest.mark.parametrize("adds", ["nothing", "c", "d"])
def test_deep_gemms_dense_product(place, m, adds):
    (*a, x), (*b, w), c = operand(m, K), operand(200, K, height=128), (64 * torch.randn(m, 200)).bfloat16()
    d = place(c.clone())
    given = {"nothing": None, "c": place(-c), "d": d}[adds]
    gemm.fp8_gemm_nt(tuple(map(place, a)), tuple(map(place, b)), d, given, compiled_dims="mn")
    assert_near(d, x @ w.T + c * {"nothing": 0, "c": -1, "d": 1}[adds], 1 if given is None else 2)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("c", lambda t: {"c": t["d"][:1]}),
        ("d", lambda t: {"d": t["d"].float(), "c": t["d"].float()}),
        ("alpha", lambda t: {"alpha": 2.0}),
        ("b[0]", lambda t: {"b": (t["b"][0][None], t["b"][1])}),
        ("recipe", lambda t: {"recipe": (1, 1, 128)}),
    ],
)
def test_a_dense_product_is_refused_by_name_and_writes_nothing(place, name, change):
    a, b = (tuple(map(place, each[:2])) for each in (operand(2, K), operand(N, K, height=128)))
    given = {"a": a, "b": b, "d": filled(place, 2, N)}
    with pytest.raises(ArgumentError) as refused:
        gemm.fp8_fp4_gemm_nt(**given | change(given))
    assert refused.value.argument == name and (given["d"] == 7).all()


# An empty expert may end where the last one did, or where it starts itself.
ENDS, RUNS, M = [5, 5, 64, 64, 99], {0: (0, 5), 2: (32, 64), 4: (64, 99)}, 150


@pytest.mark.parametrize(("zeros", "packed"), [(True, ""), (False, ""), (True, "b"), (False, "a")])
@pytest.mark.usefixtures("alignment_of_32")
def test_the_psum_layout_multiplies_each_run_and_clears_only_the_gaps(place, zeros, packed):
    (a, a_scale, x), (b, b_scale, w) = operand(M, K), operand(len(ENDS), N, K, height=128)
    for rows in (slice(5, 32), slice(99, None)):
        a.view(torch.uint8)[rows], a_scale[rows] = 255, torch.nan
    ends, d = place(torch.tensor(ENDS, dtype=INT32)), filled(place, M, N)
    a_scale, b_scale = place(a_scale), place(b_scale)
    if packed == "a":
        a_scale = gemm.get_mn_major_tma_aligned_packed_ue8m0_tensor(a_scale, ends)
    if packed == "b":
        b_scale = q.pack_ue8m0(b_scale, layout="mn_major", weight_rows=N)
    options = {"use_psum_layout": True, "ensure_zero_padding": zeros, "expected_m_for_psum_layout": 20}
    gemm.m_grouped_fp8_fp4_gemm_nt_contiguous((place(a), a_scale), (place(b), b_scale), d, ends, **options)
    for expert, (first, end) in RUNS.items():
        assert_near(d[first:end], x[first:end] @ w[expert].T)
    assert (host(torch.cat([d[5:32], d[99:128]])) == (0 if zeros else 7)).all() and (host(d[128:]) == 7).all()


@pytest.mark.parametrize("ends", [[40, 5], [-1, 40], [5, 65], [5, 20]])
def test_ends_that_fall_or_leave_the_rows_make_every_row_nan(place, complaints, ends):
    a, b = (tuple(map(place, each[:2])) for each in (operand(64, 128), operand(2, 128, 128, height=128)))
    d, ends = filled(place, 64, 128), place(torch.tensor(ends, dtype=INT32))
    gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d, ends, use_psum_layout=True)
    assert host(d).isnan().all() and "m_indices" in complaints()
    with pytest.raises(ArgumentError, match="'grouped_layout' must have an end for each of the 2"):
        gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d, ends[:1], use_psum_layout=True)


def test_beside_packed_weight_scales_others_must_be_powers_of_two_except_in_padding(place, complaints):
    (a, a_scale, x), (b, b_scale, w) = operand(2, 4, K), operand(2, N, K, height=128)
    a_scale[0, 3], a_scale[1, 1, 2] = 3, 3
    pairs = (place(a), place(a_scale)), (place(b), q.pack_ue8m0(place(b_scale)))
    d, counts = filled(place, 2, 4, N), place(torch.tensor([3, 1], dtype=INT32))
    gemm.m_grouped_fp8_fp4_gemm_nt_masked(*pairs, d, counts, 2)
    assert_near(d[0, :3], x[0, :3] @ w[0].T)
    assert not complaints()
    gemm.m_grouped_fp8_gemm_nt_masked(*pairs, d, counts + 1, 2)
    assert host(d[1, :2]).isnan().all(1).tolist() == [False, True] and "power of two" in complaints()
    with pytest.raises(ArgumentError, match="must be float32"):
        gemm.m_grouped_fp8_gemm_nt_masked(*pairs, d, counts, 2, disable_ue8m0_cast=True)


@pytest.mark.parametrize("major", [9, 10])
def test_scales_are_transformed_as_deep_gemm_keeps_them_on_each_gpu(place, monkeypatch, major):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (major, 0))
    (a, a_scale, x), (b, b_scale, w) = operand(6, K), operand(200, K, height=128)
    a_scale = gemm.transform_sf_into_required_layout(place(a_scale), 6, K, (1, 128))
    b_scale = gemm.transform_sf_into_required_layout(place(b_scale)[None], 200, K, (1, 128, 128), 1, False)[0]
    assert (a_scale.dtype, a_scale.stride()) == (torch.float32 if major == 9 else INT32, (1, 8))
    assert (b_scale.shape, b_scale.stride()) == (((2, 5), (5, 1)) if major == 9 else ((200, 2), (1, 200)))
    gemm.fp8_gemm_nt((place(a), a_scale), (place(b), b_scale), d := filled(place, 6, 200))
    assert_near(d, x @ w.T)
    for name, arguments in (("sf", (7, K, (1, 128))), ("recipe", (6, K, (1, 32))), ("recipe", (6, K, (1, 128, 128)))):
        with pytest.raises(ArgumentError, match=f"'{name}'"):
            gemm.transform_sf_into_required_layout(a_scale, *arguments)


@pytest.mark.parametrize(("m", "k"), [(2, 256), (7, K)], ids=["square scales", "others"])
def test_flashinfers_dense_product_takes_each_backends_scales(place, m, k):
    (a, a_scale, x), (b, b_scale, w) = operand(m, k), operand(N, k, height=128)
    plain, swapped = [place(a_scale), place(b_scale)], [place(each.T.contiguous()) for each in (a_scale, b_scale)]
    for scales, options in (
        (plain, {"scale_major_mode": "K", "mma_sm": 2}),
        (plain, {"backend": "cutile", "skip_check": True}),
        (swapped, {"scale_major_mode": "MN", "backend": "auto"}),
        ((swapped[0], plain[1]), {"scale_major_mode": "MN", "backend": "trtllm"}),
        ((swapped[0].T, plain[1].T), {"backend": "trtllm"}),
    ):
        assert_near(gemm.gemm_fp8_nt_groupwise(place(a), place(b), *scales, **options), x @ w.T)
    with pytest.raises(ArgumentError, match="'scale_major_mode'"):
        gemm.gemm_fp8_nt_groupwise(place(a), place(b), *plain)


def test_flashinfers_dense_product_may_be_in_float16(place):
    (a, a_scale, x), (b, b_scale, w) = operand(3, 256), operand(128, 256, height=128)
    given, out = (*map(place, (a, b, a_scale, b_scale)), "K"), place(torch.zeros(3, 128).half())
    allocated = gemm.gemm_fp8_nt_groupwise(*given, out_dtype=torch.float16)
    assert gemm.gemm_fp8_nt_groupwise(*given, out=out) is out and torch.equal(host(out), host(allocated))
    assert_near(out, x @ w.T, 2)
    with pytest.raises(ArgumentError, match="'out' must have the shape"):  # which a copy would broadcast to
        gemm.gemm_fp8_nt_groupwise(*given, out=out[None])


def test_scales_that_trtllm_would_read_in_another_order_are_refused(place):
    (a, a_scale, _), (b, b_scale, _) = operand(2, 384), operand(256, 384, height=128)
    plain, swapped = [a_scale, b_scale], [each.T.contiguous() for each in (a_scale, b_scale)]
    for name, scales in (("a_scale", plain), ("b_scale", swapped)):
        with pytest.raises(ArgumentError, match=f"'{name}' must be .*-major"):
            gemm.gemm_fp8_nt_groupwise(*map(place, (a, b, *scales)), backend="trtllm")


def test_activations_may_have_a_scale_for_each_block(place):
    (a, a_scale, x), (b, b_scale, w) = operand(130, 256, height=128), operand(128, 256, height=128)
    assert_near(gemm.gemm_fp8_nt_blockscaled(*map(place, (a, b, a_scale.T, b_scale.T))), x @ w.T)


def nvfp4_weights(place):
    """Their codes, tiled scales and alpha, and their values."""
    codes, scales = torch.randint(16, (N, K)), (torch.rand(N, K // 16) * 8).to(E4M3)
    tiled = q.block_scale_interleave(place(scales), out=place(torch.zeros(N * K // 16, dtype=E4M3)))
    values = E2M1[codes] * scales.float().repeat_interleave(16, 1) * 0.3
    return place((codes[:, ::2] | codes[:, 1::2] << 4).byte()), tiled, place(torch.tensor([0.3])), values


def test_the_weight_only_fp4_product_takes_spare_scales(place):
    (b, scales, alpha, w), x = nvfp4_weights(place), torch.randn(3, K).bfloat16()
    longer = torch.cat([scales.view(torch.uint8), scales.new_ones(512, dtype=torch.uint8)])
    prepared = gemm.prepare_bf16_fp4_weights(b, longer, alpha, backend="cute-dsl")
    assert_near(gemm.mm_bf16_fp4(place(x), *prepared, backend="cute-dsl"), x.float() @ w.T)
    assert gemm.mm_bf16_fp4(place(x), *prepared, backend="cudnn", out_dtype=torch.float16).dtype == torch.float16
    with pytest.raises(ArgumentError, match="'b_descale'"):
        gemm.prepare_bf16_fp4_weights(b, scales[1:], backend="cudnn")
    with pytest.raises(ArgumentError, match="'b_descale' has rows of"):  # as a shard of K with all of the scales
        gemm.prepare_bf16_fp4_weights(b[:, : K // 4], scales.view(N, -1), backend="cudnn")


def test_each_token_may_have_a_global_scale_of_its_own(place, complaints):
    b, scales, alpha, w = nvfp4_weights(place)
    # No one global scale could serve these rows.
    x = (torch.randn(5, K) * torch.tensor([1e-6, 1, 1e6, 0, 1])[:, None]).bfloat16()
    x[4, 9] = torch.inf
    a, a_scales, alphas = q.nvfp4_quantize(place(x), 1 / 2688, per_token_activation=True, out_scale=alpha)
    assert "NaN or infinite" in complaints()
    out = host(gemm.mm_fp4(a, b.T, a_scales, scales, alphas, backend="cute-dsl", skip_check=True))
    values = q.dequantize_fp4(a, a_scales, place(torch.ones(1)), scale_layout="128x4", dtype=torch.float32)
    values = host(values * alphas[:, None])[:3] / 0.3
    assert ((values - x[:3]).norm(dim=1) < 0.11 * x[:3].float().norm(dim=1)).all()
    assert_near(out[:3], values @ w.T, 2)
    assert not out[3].any() and out[4].isnan().all()
    # Before its alpha, this row's product is far outside float16.
    in_fp16 = host(gemm.mm_fp4(a, b.T, a_scales, scales, alphas[:, None], torch.float16))
    assert in_fp16.dtype == torch.float16
    assert_near(in_fp16[1:2], values[1:2] @ w.T, 2)
    with pytest.raises(ArgumentError, match="'alpha' must have 1 element"):  # it could be that of five parts
        gemm.mm_fp4(a, b.T, a_scales, scales, alphas)


def test_mxfp8_pads_its_rows_and_has_flat_scales(place):
    x = (torch.randn(2, 3, 96) * 2.0 ** torch.randint(-20, 20, (2, 3, 1))).bfloat16()
    codes, scales = q.mxfp8_quantize(place(x), False, 64)
    blocks = torch.nn.functional.pad(x.double(), (0, 32)).view(-1, 32)
    powers = (blocks.abs().amax(1) / 448).log2().ceil().clamp(min=-127)
    assert codes.shape == (2, 3, 128) and torch.equal(host(scales), (powers + 127).byte())
    assert torch.equal(host(codes).view(-1, 32).float(), (blocks / 2 ** powers[:, None]).to(E4M3).float())
    tiled = q.mxfp8_quantize(place(x), alignment=64)[1]
    assert torch.equal(host(tiled), host(q.block_scale_interleave(scales.view(6, 4))))
    for name, arguments in (("alignment", (place(x), True, 48)), ("input", (place(x.double()),))):
        with pytest.raises(ArgumentError, match=f"'{name}'"):
            q.mxfp8_quantize(*arguments)


@pytest.mark.parametrize("layout", q.SfLayout)
def test_flashinfers_dequantisers_undo_its_quantisers(place, layout):
    x = (E2M1[torch.randint(16, (9, 64))].index_fill(1, torch.arange(0, 64, 16), 6) * 0.25).half()
    assert torch.equal(host(q.mxfp4_dequantize(*q.mxfp4_quantize(place(x), sfLayout=layout), layout)), x.float())
    coded = q.nvfp4_quantize(place(x), 8.0, layout)
    values = q.e2m1_and_ufp8sf_scale_to_float(*coded, place(torch.tensor(0.125)), 16, 1, layout != 2, layout == 1)
    assert torch.equal(host(values), x.float())


def same(got, wanted):
    return all(torch.equal(host(each), host(other)) for each, other in zip(got, wanted, strict=True))


def by_reciprocals(x, factors, tops=(6,), power=1):
    """The documented order of roundings, a block at a time in NumPy's float32: the values of the codes, and scales."""
    f32, grid = np.float32, E2M1[[0, 2, 4, 6, 1, 3, 5, 7]].numpy()  # the even codes win ties
    values, scales = [], []
    blocks, factors = x.float().view(-1, 16).numpy(), factors.repeat_interleave(x.shape[1] // 16).numpy()
    for block, factor in zip(blocks, factors, strict=True):
        choices, largest = [], abs(block).max()
        for top in tops:
            wanted = largest * (factor * f32(1 / 6)) if len(tops) == 1 else largest / f32(6) * factor * f32(6 / top)
            scale = f32(torch.tensor(min(wanted, 448)).to(E4M3).item())
            units = abs(block) * (f32(1) / (scale * (f32(1) / factor)))
            nearest = grid[abs(units.astype(float)[:, None] - grid).argmin(1)]
            error = (abs(nearest * float(scale) / float(factor) - abs(block)).astype(float) ** power).sum()
            choices.append((error, np.copysign(nearest, block), scale))
        _, best, scale = min(choices, key=lambda choice: choice[0])
        values.append(best), scales.append(scale)
    return torch.tensor(np.array(values)).view(x.shape), torch.tensor(np.array(scales)).view(len(x), -1)


def unpacked(codes, scales):
    nibbles = torch.stack([host(codes) & 15, host(codes) >> 4], -1).flatten(1)
    return E2M1[nibbles.long()], host(scales).view(E4M3).float()


@pytest.mark.parametrize("mode", ["exact", "MAE", "MSE"])
def test_flashinfers_variables_choose_its_other_roundings(place, monkeypatch, mode):
    # These values put many quotients on ties, where the order of roundings shows.
    x = torch.randint(-40, 41, (5, 96)).bfloat16() / 4 if mode == "exact" else torch.randn(5, 96).half()
    largest, linear = x.abs().amax(1).float(), q.SfLayout.layout_linear
    factor = torch.tensor(2688.0 if mode == "exact" else 1536.0) / largest.max()
    usual = q.nvfp4_quantize(place(x), place(factor), linear)
    monkeypatch.setenv("FLASHINFER_DISABLE_FP4_QUANT_FAST_MATH" if mode == "exact" else "FLASHINFER_NVFP4_4OVER6", "1")
    monkeypatch.setenv("FLASHINFER_NVFP4_4OVER6_ERR_MODE", mode)
    options = {"exact": (), "MAE": ((6, 4), 1), "MSE": ((6, 4), 2)}[mode]
    got = q.nvfp4_quantize(place(x), place(factor), linear)
    assert same(unpacked(*got), by_reciprocals(x, factor.expand(5), *options)) and not same(got, usual)
    assert same(q.quantize_fp4(place(x), place(factor), scale_layout="linear"), usual)
    tiled = q.fp4_quantize(place(x), place(factor))[1]
    assert same([tiled.flatten()], [q.block_scale_interleave(got[1])])
    *got, divisors = q.nvfp4_quantize(place(x), 1 / 1536, linear, per_token_activation=True)
    factors = torch.tensor(1536.0) / largest
    assert same((*unpacked(*got), divisors), (*by_reciprocals(x, factors, *options), 1 / factors))
    if mode != "exact":
        assert same(q.nvfp4_quantize(place(x), place(factor), linear, nvfp4_4over6=None), usual)
        given = q.nvfp4_quantize(place(x), place(factor), linear, nvfp4_4over6=q.NVFP44Over6Config(448, mode, True))
        assert same(unpacked(*given), by_reciprocals(x, factor.expand(5), *options))


def test_the_other_roundings_keep_bad_blocks_nan_and_zeros_zero(place, complaints):
    x, options = torch.randn(3, 32).half(), {"sfLayout": 2, "nvfp4_4over6": q.NVFP44Over6Config()}
    x[0], x[1, 20] = 0, torch.inf
    codes, scales, divisors = map(host, q.nvfp4_quantize(place(x), 1 / 2688, per_token_activation=True, **options))
    assert not codes[0].any() and not scales[0].any() and divisors[:2].tolist() == [0, torch.inf]
    assert (scales == 0x7F).nonzero().tolist() == [[1, 1]] and "NaN or infinite" in complaints()
    scales = host(q.nvfp4_quantize(place(x), torch.inf, **options)[1])
    assert scales.tolist() == [[0, 0], [0x7F, 0x7F], [0x7F, 0x7F]] and "global scale" in complaints()


def test_fp8_input_stands_for_itself_times_6_over_the_global_scale(place, complaints):
    x, factor = (E2M1[torch.randint(16, (3, 64))].index_fill(1, torch.arange(0, 64, 16), 6) * 8), torch.tensor(2.0**30)
    coded = q.nvfp4_quantize(place(x.to(E4M3)), place(factor))
    values = q.dequantize_fp4(*coded, place(factor), scale_layout="128x4", dtype=torch.float32)
    assert torch.equal(host(values), x * 6 / factor)
    for bad in (0.0, -1.0, torch.inf):
        assert (host(q.nvfp4_quantize(place(x.to(E4M3)), bad, 2)[1]) == 0x7F).all() and "global scale" in complaints()


@pytest.mark.usefixtures("gpu")
def test_mxfp8_of_a_tensor_on_the_host_stays_there():
    got = q.mxfp8_quantize(x := torch.randn(3, 64))
    wanted = q.mxfp8_quantize(x.cuda())
    assert all(each.is_cpu for each in got) and same([got[0].float(), got[1]], [wanted[0].float(), wanted[1]])


@pytest.mark.usefixtures("gpu")
def test_a_graph_and_the_compiler_keep_the_other_roundings(monkeypatch):
    monkeypatch.setenv("FLASHINFER_DISABLE_FP4_QUANT_FAST_MATH", "1")
    x, factor = torch.randn(70, 256, device="cuda", dtype=BF16), torch.tensor(1 / 2688, device="cuda")

    def call():
        return q.nvfp4_quantize(x, factor, per_token_activation=True)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = call()
    x.normal_()
    graph.replay()
    assert same(replayed, call()) and same(torch.compile(call, fullgraph=True)(), replayed)


def test_mm_fp4_says_which_backends_it_takes():
    asked = [("cutlass", 90), ("auto", 103), ("cudnn", None), ("trtllm", 100), ("auto", 120)]
    assert [gemm.mm_fp4.is_backend_supported(*each) for each in asked] == [True, True, True, False, False]


@pytest.mark.parametrize(("pattern", "size"), [(8, 6), (9, 256)])
def test_the_all_reduce_takes_any_group_size_that_divides_a_row(place, complaints, pattern, size):
    workspace = comm.create_allreduce_fusion_workspace("auto", 1, 0, 3, 768, no_preload=True)
    x, gamma, count = torch.randn(3, 768).bfloat16(), torch.randn(768).bfloat16(), 768 // size
    x[1, :256], gamma[-1] = 0, torch.inf
    codes, words = place(torch.zeros(3, 768, dtype=E4M3)), place(torch.full((-(-count // 4), 4), -1, dtype=INT32))
    given = {"rms_gamma": place(gamma), "quant_out": codes, "block_quant_group_size": size}
    norm = host(comm.allreduce_fusion(place(x), workspace, 1, **given))
    result = comm.allreduce_fusion(place(x), workspace, pattern, scale_out=words.T[:3], **given)
    assert result is codes if pattern == 8 else torch.equal(host(result), norm)
    groups, exponents = (
        norm.double().view(3, count, size)[:, :-1],
        host(words).T.flatten().view(torch.uint8).view(4, -1),
    )
    powers = (groups.abs().amax(2) / 448).clamp(min=1e-10).log2().ceil()
    assert torch.equal(exponents[:3, : count - 1], (powers + 127).byte()) and (exponents[:3, count - 1] == 255).all()
    assert not exponents[3].any() and not exponents[:, count:].any()
    values = host(codes).float().view(3, count, size)
    assert torch.equal(values[:, :-1], (groups / 2 ** powers[..., None]).to(E4M3).float())
    assert values[:, -1].isnan().all() and "NaN or infinite" in complaints()
    with pytest.raises(ArgumentError, match="'scale_out' must be int32"):
        comm.allreduce_fusion(place(x), workspace, pattern, scale_out=words.T, **given)
    workspace.destroy()


@pytest.mark.parametrize("four_over_six", ["0", "1"])
def test_each_group_is_quantised_as_it_would_be_alone(place, complaints, monkeypatch, four_over_six):
    monkeypatch.setenv("FLASHINFER_NVFP4_4OVER6", four_over_six)
    x, factors, counts = torch.randn(2, 130, 160).bfloat16(), torch.tensor([3.7, 410.0]), [129, 2]
    x[1, 2:] = torch.nan
    gated = (torch.nn.functional.silu(place(x)[..., :80].float()) * place(x)[..., 80:]).bfloat16()
    given = place(x), place(torch.tensor(counts, dtype=INT32)), place(factors)
    codes, tiles = q.silu_and_mul_scaled_nvfp4_experts_quantize(*given)
    assert (codes.shape, tiles.shape) == ((130, 40, 2), (32, 4, 2, 4, 2, 2))
    for group, count in enumerate(counts):
        alone = q.fp4_quantize(gated[group, :count], place(factors[group]), is_sf_swizzled_layout=False)
        fused = q.silu_and_mul_nvfp4_quantize(place(x[group, :count]), place(factors[group]), 16, False)
        by_row = host(tiles.view(torch.uint8))[..., group].permute(2, 1, 0, 4, 3).reshape(256, 8)
        for got in (fused, (codes[:count, :, group], by_row[:count, :5])):
            assert same(got, alone)
    assert not complaints()
    q.scaled_fp4_grouped_quantize(gated, given[1], -given[2])
    assert "NaN or infinite" in complaints()


def test_each_group_in_mxfp8_is_as_it_would_be_alone(place):
    x, counts = torch.randn(3, 130, 320).bfloat16(), [129, 0, 2]
    x[2, 2:] = torch.nan
    gated = (torch.nn.functional.silu(place(x)[..., :160].float()) * place(x)[..., 160:]).bfloat16()
    mask = place(torch.tensor(counts, dtype=INT32))
    for codes, tiles in (
        q.mxfp8_grouped_quantize(gated, mask, "cutile"),
        q.silu_and_mul_mxfp8_experts_quantize(place(x), mask),
    ):
        assert (codes.shape, codes.stride()) == ((130, 256, 3), (256, 1, 130 * 256))
        assert (tiles.shape, tiles.stride()) == ((32, 4, 2, 4, 2, 3), (16, 4, 1024, 1, 512, 2048))
        assert host(codes).float().abs().max() > 200
        for group in 0, 2:
            count = counts[group]
            by_row = host(tiles)[..., group].permute(2, 1, 0, 4, 3).reshape(256, 8)
            assert same(
                (codes[:count, :, group], by_row[:count].flatten()), q.mxfp8_quantize(gated[group, :count], False, 128)
            )
    with pytest.raises(ArgumentError, match="'mask' must have an element for each of the 3"):
        q.mxfp8_grouped_quantize(gated, mask[:2])
    with pytest.raises(ArgumentError, match="'a' must have at least one group"):
        q.mxfp8_grouped_quantize(gated[:0], mask[:0])


def test_a_batch_invariant_draw_needs_a_seed_for_each_token_and_then_ignores_the_batch(place, complaints):
    logits, seeds, warmth = torch.randn(6, 200), torch.arange(6), torch.rand(6) + 0.5
    logits[5, 3] = torch.nan
    keys = {"seed": place(seeds), "offset": 9, "temperature": place(warmth), "batch_invariant": True}
    out = place(torch.zeros(6, dtype=INT32))
    tokens, logprobs = sampling.sampling_from_logits(place(logits), **keys, out=out, return_logprob=True)
    assert tokens is out and host(out)[5] == -1 and complaints()
    wanted = (logits / warmth[:, None]).log_softmax(1)[range(5), host(out)[:5]]
    torch.testing.assert_close(host(logprobs)[:5], wanted)
    for row in (1, 4):
        own = keys | {"seed": row, "temperature": float(warmth[row])}
        alone = sampling.top_k_top_p_sampling_from_logits(place(logits[row, None]), 200, 1.0, **own)
        assert host(alone) == host(out)[row]
    with pytest.raises(ArgumentError, match=r"'seed' must be a tensor of the shape \[6\]"):
        sampling.top_p_sampling_from_probs(place(logits), 0.9, seed=1, batch_invariant=True)
    half = place(logits[:5].bfloat16())
    narrow = sampling.softmax(half, batch_invariant=True, out=place(torch.zeros(5, 200, dtype=BF16)))
    assert torch.equal(host(narrow), host(sampling.softmax(half)).bfloat16())


@pytest.mark.usefixtures("gpu", "alignment_of_32")
def test_a_graph_and_the_compiler_follow_new_ends():
    (*a, x), (*b, w) = operand(M, K), operand(len(ENDS), N, K, height=128)
    a, b = (tuple(each.cuda() for each in pair) for pair in (a, b))
    d, ends = torch.zeros(M, N, dtype=BF16, device="cuda"), torch.zeros(len(ENDS), dtype=INT32, device="cuda")

    def call():
        gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, d, ends, use_psum_layout=True)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    ends.copy_(torch.tensor(ENDS))
    for run in (graph.replay, torch.compile(call, fullgraph=True)):
        d.fill_(7)
        run()
        for expert, (first, end) in RUNS.items():
            assert_near(d[first:end], x[first:end] @ w[expert].T)
        assert not d[5:32].any()
