"""Scales as checkpoints save them, through the calls that take plain tensors."""

import checkpoints
import ingot_kernels
import pytest
import torch
from fake_gpu import OnGpu0, empty, operands
from ingot_kernels import ArgumentError, gemm, moe
from ingot_kernels import quantization as q

BF16, FP16, E8M0, E4M3, BYTE = torch.bfloat16, torch.float16, torch.float8_e8m0fnu, torch.float8_e4m3fn, torch.uint8
M, N, K, GROUPS = 6, 256, 256, 2
PARTS, FACTORS = (136, 24, 160), (0.003, 0.03, 0.007)


@pytest.fixture
def place(place, monkeypatch):
    """The emulator runs kernels late, so temporaries must outlive their call. And within an op they lose their type."""
    kept = []

    def keeping(make):
        def method(*arguments, **options):
            kept.append(make(*arguments, **options).as_subclass(OnGpu0))
            return kept[-1]

        return method

    for name in ("float", "to", "new_zeros", "view", "__getitem__"):
        monkeypatch.setattr(OnGpu0, name, keeping(getattr(torch.Tensor, name)), raising=False)
    return place


def done(*results):
    ingot_kernels.check()
    return [each.cpu().as_subclass(torch.Tensor).clone() for each in results]


def assert_same_bits(got, wanted):
    got, wanted = (done(*each) if isinstance(each, tuple) else done(each) for each in (got, wanted))
    for one, other in zip(got, wanted, strict=True):
        assert one.dtype == other.dtype and other.float().isfinite().all() and other.float().any()
        assert torch.equal(one.contiguous().view(BYTE), other.contiguous().view(BYTE))


def scales(dtype, *shape):
    """As saved, and in float32."""
    saved = (4 ** (2 * torch.rand(shape)) / 64).to(E8M0 if dtype is BYTE else dtype)
    return saved.view(dtype), saved.float()


def fp8_problem(place):
    a, b = (place(torch.randn(shape).to(E4M3)) for shape in ((M, K), (GROUPS, N, K)))
    return a, b, lambda *values: place(torch.tensor(values, dtype=torch.int32))


def fp8_calls(place):
    """Each takes `a_scale` and `b_scale`."""
    a, b, ints = fp8_problem(place)
    labels, counts, offsets = ints(0, 0, 0, 1, 1, 1), ints(3, 3), ints(0, 3, 6)
    x, ids, weights = place(torch.randn(M, K).bfloat16()), labels[:, None], place(torch.rand(M, 1))
    down = place(torch.randn(GROUPS, K, N // 2).to(E4M3))

    def deep_gemm(s, t):
        d = place(torch.zeros(M, N, dtype=BF16))
        gemm.m_grouped_fp8_gemm_nt_contiguous((a, gemm.get_mn_major_tma_aligned_tensor(s)), (b, t), d, labels)
        return d

    def layer(s, t):
        down_scale = place(t[..., :1].cpu())
        return moe.moe_layer(a, ids, weights, b, t, down, down_scale, torch.empty_like(x), x_scale=s)

    def block(s, t):
        matrices = moe.Matrices(b, t), moe.Matrices(down, place(t[..., :1].cpu()))
        experts = moe.from_tensors(*matrices, "fp8_block", activation="swiglu", packed=True)
        return done(moe.moe_block(a, experts, ids, weights, x_scale=s))[0]

    return {
        "ingot": lambda s, t: gemm.grouped_fp8_gemm(a, b, s, t, labels),
        "swiglu": lambda s, t: gemm.grouped_fp8_gemm_swiglu(a, b, s, t, labels),
        "deep_gemm": deep_gemm,
        "masked": lambda s, t: gemm.batch_deepgemm_fp8_nt_groupwise(a.view(2, 3, K), b, s.view(2, 3, 2), t, counts, 3),
        "indptr": lambda s, t: gemm.group_gemm_fp8_nt_groupwise(a, b, s.T, t.mT, offsets),
        "prepared": lambda s, t: gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous_silu_quant(a, b, s, t, labels)(),
        "layer": layer,
        "block": block,
        "dispatch": lambda s, _: moe.dispatch(a, ids, GROUPS, x_scale=s, layout="indptr").a_scale,
        "requantize": lambda _, t: q.requantize_fp8_blocks(b, t),
    }


OTHER_CALLS = ("swiglu", "deep_gemm", "masked", "indptr", "prepared", "layer", "block", "dispatch", "requantize")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("ingot", each) for each in (BF16, FP16, E8M0, BYTE)]
    + [(name, each) for name in OTHER_CALLS for each in (BF16, BYTE)],
)
def test_narrow_block_scales_give_the_bits_of_their_float32_values(place, name, dtype):
    call = fp8_calls(place)[name]
    narrow, wide = zip(scales(dtype, M, 2), scales(dtype, GROUPS, 2, 2), strict=True)
    assert_same_bits(call(*map(place, narrow)), call(*map(place, wide)))


@pytest.mark.parametrize("dtype", [BF16, FP16, E8M0, BYTE])
def test_narrow_powers_of_two_are_packed_as_their_exponents(place, dtype):
    codes = torch.randint(113, 142, (3, 8), dtype=BYTE)
    saved = codes if dtype is BYTE else codes.view(E8M0).to(dtype)
    assert torch.equal(*done(q.pack_ue8m0(place(saved)).view(BYTE)), codes)


@pytest.mark.parametrize("traced", [False, True])
def test_a_prepared_call_reads_narrow_scales_afresh_and_takes_them_as_replacements(place, traced):
    a, b, ints = fp8_problem(place)
    labels, a_scale = ints(0, 0, 0, 1, 1, 1), place(torch.rand(M, 2))
    (held, _), (written, its_values), (given, given_values) = (
        map(place, scales(each, GROUPS, 2, 2)) for each in (BF16, BF16, FP16)
    )
    prepared = gemm.prepare_grouped_fp8_gemm(a, b, a_scale, held, labels, place(torch.zeros(M, N, dtype=BF16)))
    torch.compiler.reset()
    launch = torch.compile(lambda **t: prepared(**t), backend="eager", fullgraph=True) if traced else prepared
    done(launch())
    held.copy_(written)
    for replaced, values in (({}, its_values), ({"b_scale": given}, given_values), ({}, its_values)):
        assert_same_bits(launch(**replaced), gemm.grouped_fp8_gemm(a, b, a_scale, values, labels))


def test_narrow_global_scales_give_the_bits_of_their_float32_values(place):
    x = place(torch.randn(8, 64).bfloat16())

    def calls(number):
        codes, blocks = q.quantize_fp4(x, number, scale_layout="128x4")
        product = x, codes.view(torch.int8).T, None, blocks.T, number
        back = q.dequantize_fp4(codes.view(torch.int8), blocks, number, scale_layout="128x4")
        return codes, back, gemm.mm_fp4(*product), gemm.prepare_mm_fp4(*product)()

    for dtype in (BF16, FP16, E8M0):
        assert_same_bits(*(calls(place(each)) for each in scales(dtype, 1)))


@pytest.mark.parametrize(("format", "codes", "dtype"), [("nvfp4", E4M3, BF16), ("mxfp4", E8M0, FP16)])
def test_fp4_block_scales_that_a_loader_has_cast_become_their_codes_again(place, format, codes, dtype):
    saved, k = scales(codes, 5, 6)[0], 96 if format == "nvfp4" else 192
    options = {"from_layout": "linear", "to_layout": "128x4", "format": format}
    got = q.convert_fp4_scales(place(saved.to(dtype)), 5, k, **options)
    assert_same_bits(got.flatten(), q.block_scale_interleave(place(saved)))
    with pytest.raises(ArgumentError, match=rf"'scale' must hold .* as {format} does, but it has 1.03125 at \[0, 0\]"):
        q.convert_fp4_scales(place(torch.full((5, 6), 1.03125, dtype=dtype)), 5, k, **options)


def fused_layer(k=96):
    """Codes as int8, block scales, and the weights' values. No part but the first starts on a tile of scales."""
    made = [checkpoints.modelopt_nvfp4(rows, k) for rows in PARTS]
    codes, blocks = (torch.cat([fields[name] for fields, _ in made]) for name in ("weight", "weight_scale"))
    values = [each / fields["weight_scale_2"] * factor for (fields, each), factor in zip(made, FACTORS, strict=True)]
    return codes.view(torch.int8), blocks, torch.cat(values).double()


def assert_rounded_once(y, x, w):
    wanted = x.double() @ w.T
    assert ((y - wanted).abs() <= wanted.abs() * 2**-8 + x.double().abs() @ w.abs().T * 2**-18).all()


@pytest.mark.parametrize("how", ["modelopt", "cast", "compressed_tensors", "linear", "traced"])
def test_each_part_of_a_fused_layer_keeps_its_own_global_scale(place, how):
    (codes, blocks, w), x, factors = fused_layer(), torch.randn(3, 96).bfloat16(), torch.tensor(FACTORS)
    if how == "compressed_tensors":
        layer = q.from_compressed_tensors(place(codes), place(blocks), place(1 / factors))
    else:
        layer = q.from_modelopt(place(codes), place(blocks.bfloat16() if how == "cast" else blocks), place(factors))
    saved, layout = (place(blocks).T, "linear") if how == "linear" else (layer.weight_scale.flatten(), None)

    def product(x, b, out):
        return gemm.mm_fp4(x, b, None, saved, layer.alpha, out=out, b_scale_layout=layout, parts=PARTS)

    torch.compiler.reset()
    call = torch.compile(product, backend="eager", fullgraph=True) if how == "traced" else product
    assert_rounded_once(*done(call(place(x), layer.weight.T, place(torch.zeros(3, len(w), dtype=BF16)))), x, w)


@pytest.mark.parametrize("load", [q.from_modelopt, q.from_compressed_tensors])
def test_a_fused_layers_activations_take_the_widest_range_of_its_parts(place, load):
    (codes, blocks, w), x = fused_layer(), place(torch.randn(3, 96).bfloat16())
    numbers = torch.tensor([FACTORS, (2**-11, 2**-9, 2**-12)]) ** (1 if load is q.from_modelopt else -1)
    layer = load(place(codes), place(blocks), *map(place, numbers))
    assert layer.input_global_scale.tolist() == [512]
    a, a_scales = q.nvfp4_quantize(x, layer.input_global_scale)
    y = gemm.mm_fp4(a, layer.weight.T, a_scales, layer.weight_scale.T, layer.alpha, parts=PARTS)
    rounded = q.dequantize_fp4(a, a_scales, layer.input_global_scale, scale_layout="128x4", dtype=torch.float32)
    assert_rounded_once(*done(y, rounded), w)


@pytest.mark.parametrize("layout", ["128x4", "8x4", "linear"])
def test_a_fused_layer_is_dequantised_part_by_part(place, layout):
    codes, blocks, w = fused_layer()
    saved = q.convert_fp4_scales(place(blocks), len(w), 96, from_layout="linear", to_layout=layout)
    options = {"scale_layout": layout, "inverse_global_scale": True, "dtype": torch.float32, "parts": PARTS}
    (got,) = done(q.dequantize_fp4(place(codes), saved, place(torch.tensor(FACTORS)), **options))
    torch.testing.assert_close(got.double(), w, rtol=2**-21, atol=0)


@pytest.mark.parametrize("how", ["graph", "default", "reduce-overhead"])
@pytest.mark.parametrize("dtype", [BF16, E8M0])
def test_graphs_and_compiled_functions_follow_narrow_scales_and_parts(gpu, how, dtype):
    (a, b, ints), (codes, blocks, _) = fp8_problem(torch.Tensor.cuda), fused_layer()
    labels, a_scale, x = ints(0, 0, 0, 1, 1, 1), torch.rand(M, 2).cuda(), torch.randn(300, 96).bfloat16().cuda()
    layer = q.from_modelopt(codes.cuda(), blocks.cuda(), torch.tensor(FACTORS))
    held = [scales(dtype, *shape)[0].cuda() for shape in ((GROUPS, 2, 2), (len(PARTS),))]
    prepared = gemm.prepare_grouped_fp8_gemm(a, b, a_scale, held[0], labels)

    mxfp4 = {"block_size": 32, "use_nvfp4": False, "b_scale_layout": "linear"}
    exponents = scales(E8M0, len(codes), 3)[0].cuda()

    def calls(b_scale, alpha):
        return (
            gemm.grouped_fp8_gemm(a, b, a_scale, b_scale, labels),
            prepared(out=x.new_empty(M, N)),
            gemm.mm_fp4(x, layer.weight.T, None, exponents.T, **mxfp4),
            gemm.mm_fp4(x, layer.weight.T, None, layer.weight_scale.T, alpha, parts=PARTS),
            q.dequantize_fp4(layer.weight, layer.weight_scale, alpha, scale_layout="128x4", parts=PARTS),
        )

    if how == "graph":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            got = calls(*held)
    else:
        compiled = torch.compile(calls, fullgraph=True, mode=how)
    for _ in range(3):
        wide = [each.copy_(scales(dtype, *each.shape)[0]).float() for each in held]
        if how == "graph":
            graph.replay()
        else:
            got = compiled(*held)
        assert_same_bits(got, calls(*wide))


def test_only_e8m0_that_is_to_be_refused_reaches_an_op_since_inductor_cannot_pass_it():
    t, codes = operands(on=torch.Tensor), torch.zeros(8, 32, dtype=BYTE)
    passed = []

    def calls(b_scale, blocks, number):
        gemm.grouped_fp8_gemm(**t | {"b_scale": b_scale})
        q.dequantize_fp4(codes, codes, number, scale_layout="linear")
        for format in ("mxfp4", "nvfp4"):
            q.dequantize_fp4(codes, blocks, scale_layout="linear", format=format)

    def backend(graph, _):
        for node in (each for each in graph.graph.nodes if str(each.target).startswith("ingot.")):
            passed.append(any(each.meta["example_value"].dtype is E8M0 for each in node.all_input_nodes))
        return lambda *_: ()

    torch.compiler.reset()
    torch.compile(calls, backend=backend, fullgraph=True)(*(scales(E8M0, *s)[0] for s in ((3, 2, 3), (8, 2), (1,))))
    assert passed == [False, False, False, True]


def test_equal_global_scales_need_no_parts(fake):
    layer = q.from_modelopt(empty(4, 16, dtype=BYTE), empty(4, 2, dtype=E4M3), torch.full((3,), 0.5), torch.ones(3))
    assert layer.alpha.tolist() == [0.5]


def fused_product(scale_rows=384, alphas=3, **options):
    b, b_descale = empty(320, 48, dtype=BYTE), empty(scale_rows, 8, dtype=BYTE)
    gemm.mm_fp4(empty(3, 96, dtype=BF16), b.T, None, b_descale.T, empty(alphas), b_scale_layout="128x4", **options)


def without_storage(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


def grouped(**changes):
    gemm.grouped_fp8_gemm(**operands() | changes)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (fused_product, "'alpha' must have 1 element"),
        (lambda: fused_product(parts=(160, 160)), "'alpha' must have one element, or one for each of the 2 'parts'"),
        (lambda: fused_product(parts=(128, 128, 128)), "'parts' must add up to the 320 rows"),
        (lambda: fused_product(parts=(320, 8, -8)), "'parts' must be a list of positive"),
        (lambda: fused_product(512, parts=PARTS), "'b_descale'"),
        (lambda: q.nvfp4_quantize(empty(4, 32), empty(1, dtype=BYTE)), "'a_global_sf' must not be uint8"),
        (lambda: q.from_modelopt(*fused_layer()[:2], torch.ones(1, dtype=BYTE)), "'weight_scale_2' must not be uint8"),
        (lambda: q.from_modelopt(*fused_layer()[:2], torch.tensor([1.0, 0.0])), "'weight_scale_2' must be positive"),
        (lambda: grouped(b_scale=without_storage(empty(3, 2, 3, dtype=BF16))), "'b_scale' has no storage"),
        (
            lambda: grouped(a_scale=empty(256, 1, dtype=torch.int32), b_scale=empty(3, 2, 3, dtype=E8M0)),
            "'b_scale' must be int32, not float32, once widened from torch.float8_e8m0fnu",
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(fake, call, words):
    before = fake.launches
    with pytest.raises(ArgumentError, match=words):
        call()
    assert fake.launches == before
