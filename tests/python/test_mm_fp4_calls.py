"""What `mm_fp4` hands to its kernels, where its workspace comes from, and what it refuses."""

import ctypes
import inspect

import pytest
import torch
from fake_gpu import OnGpu0, OnGpu1, stream_of
from fake_gpu import aligned as empty
from ingot_kernels import ArgumentError, Error, gemm, quantization

BF16, FP16, BYTE, E4M3 = torch.bfloat16, torch.float16, torch.uint8, torch.float8_e4m3fn
# Enough rows that Hopper expands the activations into a workspace.
MANY = 1000
MX = {"block_size": 32, "use_nvfp4": False}


def operands(m=2, n=200, k=512, block=16, on=OnGpu0):
    return {
        "a": empty(m, k // 2, on=on),
        "b": empty(n, k // 2, on=on).T,
        "a_descale": empty(-(-m // 128) * 128, k // block, on=on),
        "b_descale": empty(-(-n // 128) * 128, k // block, on=on).T,
    }


class Operand(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("row_bytes", ctypes.c_uint64),
        ("scales", ctypes.c_void_p),
        ("layout", ctypes.c_uint32),
        ("columns", ctypes.c_uint32),
    ]


class FewRowsParams(ctypes.Structure):
    _fields_ = [
        ("a", Operand),
        ("b", Operand),
        ("out", ctypes.c_void_p),
        ("out_row_bytes", ctypes.c_uint64),
        ("alpha", ctypes.c_void_p),
        ("fp16", ctypes.c_bool),
    ]


def params(fake):
    return FewRowsParams.from_buffer_copy(fake.last, type(fake.last).gemm.offset)


def was_given(fake, tensor):
    """Whether the last kernel's parameters point into the tensor."""
    return any(0 <= word - tensor.data_ptr() < tensor.nbytes for word in memoryview(bytes(fake.last.gemm)).cast("Q"))


def refusal(fake, call):
    before = fake.launches
    with pytest.raises(ArgumentError) as caught:
        call()
    assert fake.launches == before
    assert f"'{caught.value.argument}'" in str(caught.value)
    return caught.value


def test_codes_that_were_saved_as_int8_are_taken_as_they_are(fake):
    weight = empty(200, 256).view(torch.int8)
    layer = quantization.from_modelopt(weight, empty(200, 32).zero_(), torch.tensor(0.5))
    given = operands()
    gemm.mm_fp4(given["a"].view(torch.int8), layer.weight.T, given["a_descale"], layer.weight_scale.T)
    assert (params(fake).a.data, params(fake).b.data) == (given["a"].data_ptr(), weight.data_ptr())


def test_the_signature_is_flashinfers():
    parameters = list(inspect.signature(gemm.mm_fp4).parameters.values())
    assert [each.name for each in parameters[:4]] == ["a", "b", "a_descale", "b_descale"]
    assert [(each.name, each.default) for each in parameters[4:] if each.kind != each.KEYWORD_ONLY] == [
        ("alpha", None),
        ("out_dtype", BF16),
        ("out", None),
        ("block_size", 16),
        ("use_8x4_sf_layout", False),
        ("backend", "auto"),
        ("use_nvfp4", True),
        ("enable_pdl", None),
    ]


def test_the_tensors_reach_the_kernel_and_only_the_output_is_made(fake, allocated):
    t, alpha = operands(on=OnGpu1), empty(dtype=torch.float32, on=OnGpu1)
    out = gemm.mm_fp4(*t.values(), alpha, FP16)
    launch, p = fake.last, params(fake)
    assert (out.shape, out.dtype, len(allocated)) == ((2, 200), FP16, 1)
    assert (launch.device, launch.stream, launch.pdl) == (1, stream_of(1), True)
    assert [p.a.data, p.b.data, p.a.scales, p.b.scales] == [each.data_ptr() for each in t.values()]
    assert (p.out, p.out_row_bytes, p.alpha, p.fp16) == (out.data_ptr(), 400, alpha.data_ptr(), True)
    assert (p.a.layout, p.b.layout, p.b.columns) == (1, 1, 32)


def test_strides_and_launch_options_are_passed_on(fake):
    out = empty(2, 208, dtype=FP16)[:, :200]
    t = operands() | {"a": empty(2, 272)[:, :256], "b": empty(200, 512)[:, 256:].T}
    assert gemm.mm_fp4(**t, out=out, enable_pdl=False, max_sms=1, backend="cutlass") is out
    p = params(fake)
    assert (p.a.row_bytes, p.b.row_bytes, p.out_row_bytes, p.fp16, p.alpha) == (272, 512, 416, True, None)
    assert not fake.last.pdl and fake.last.blocks <= 4


@pytest.mark.parametrize(
    ("change", "layouts"),
    [
        ({"use_8x4_sf_layout": True, "a_descale": empty(8, 32)}, (2, 1)),
        ({"a_scale_layout": "linear", "a_descale": empty(64)}, (3, 1)),
        ({"b_scale_layout": "linear", "b_descale": empty(200, 32, dtype=E4M3).T}, (1, 3)),
        ({"b_scale_layout": "8x4", "b_descale": empty(6400)}, (1, 2)),
        (
            {"a": empty(2, 256, dtype=torch.float4_e2m1fn_x2), "b": empty(200, 256, dtype=torch.float4_e2m1fn_x2).T},
            (1, 1),
        ),
        (operands(block=32) | MX | {"a_descale": empty(128, 16, dtype=torch.float8_e8m0fnu)}, (1, 1)),
    ],
)
def test_layouts_and_types(fake, change, layouts):
    gemm.mm_fp4(**operands() | change)
    p = params(fake)
    assert ((p.a.layout, p.b.layout), p.b.columns) == (layouts, 512 // change.get("block_size", 16))


@pytest.mark.parametrize("dtype", [BF16, FP16])
def test_activations_may_have_16_bits(fake, dtype):
    t = operands() | {"a": empty(2, 520, dtype=dtype)[:, :512], "a_descale": None}
    assert gemm.mm_fp4(**t).shape == (2, 200)
    assert (params(fake).a.row_bytes, params(fake).a.scales) == (1040, None)


@pytest.mark.parametrize(
    ("options", "order"),
    [({}, (True, False)), ({"enable_pdl": True}, (True, True)), ({"enable_pdl": False}, (False, False))],
)
def test_the_next_kernel_is_released_early_only_on_request(fake, options, order):
    t = operands()
    torch.compiler.reset()
    compiled = torch.compile(lambda: gemm.mm_fp4(**t, **options), backend="eager", fullgraph=True)
    for call in (lambda: gemm.mm_fp4(**t, **options), gemm.prepare_mm_fp4(**t, **options), compiled):
        call()
        assert (fake.last.pdl, fake.last.release_early) == order


def test_only_flashinfers_call_assumes_a_layout_that_the_length_leaves_open(fake):
    t = operands(n=256)
    gemm.mm_fp4(**t)
    assert params(fake).b.layout == 1
    for call in (lambda: gemm.prepare_mm_fp4(**t), lambda: gemm.mm_fp4(**t | SIXTEEN_BITS)):
        assert refusal(fake, call).argument == "b_scale_layout"
    assert refusal(fake, lambda: gemm.prepare_mm_fp4(**operands(m=128))).argument == "a_scale_layout"
    gemm.prepare_mm_fp4(**t, b_scale_layout="linear")()
    assert params(fake).b.layout == 3


@pytest.mark.parametrize("traced", [False, True])
def test_loaded_scales_bring_their_layout(fake, traced):
    weight, linear, x = empty(256, 256), empty(256, 32, dtype=E4M3), SIXTEEN_BITS["a"]
    layer = quantization.from_modelopt(weight, linear, torch.tensor(0.5))
    low = quantization.convert_fp4_scales(linear, 256, 512, from_layout="linear", to_layout="8x4")
    fresh = quantization.quantize_fp4(
        empty(256, 512, dtype=BF16), layer.alpha.as_subclass(OnGpu0), scale_layout="linear"
    )[1]

    def product(b, b_descale):
        return gemm.mm_fp4(x, b, None, b_descale)

    torch.compiler.reset()
    call = torch.compile(product, backend="eager", fullgraph=True) if traced else product
    for scales, layout in ((layer.weight_scale, 1), (layer.weight_scale.detach().view(E4M3), 1), (low, 2), (fresh, 3)):
        call(weight.T, scales.T)
        assert params(fake).b.layout == layout
        gemm.prepare_mm_fp4(x, weight.T, None, scales.T)()
        assert params(fake).b.layout == layout
    assert refusal(fake, lambda: call(weight.T, linear.T)).argument == "b_scale_layout"


def test_an_overlap_is_refused_with_both_tensors_names(fake, allocated):
    t, memory = operands(m=MANY), empty(1 << 22)
    out = memory[256 : 256 + MANY * 400].view(BF16).view(MANY, 200)
    for change, words in (
        ({"b_descale": memory[:8192]}, "'out' must not overlap 'b_descale'"),
        ({"workspace": memory}, "'workspace' must not overlap 'out'"),
    ):
        assert words in str(refusal(fake, lambda given=t | change: gemm.mm_fp4(**given, out=out)))


def test_a_prepared_output_starts_as_zeros(fake, monkeypatch):
    monkeypatch.setattr(OnGpu0, "new_empty", lambda _, size, dtype: empty(*size, dtype=dtype).fill_(7), raising=False)
    assert not gemm.prepare_mm_fp4(**operands()).out.any()


def test_a_prepared_workspace_serves_one_stream_and_none_serves_all(fake, allocated, monkeypatch):
    t, own = operands(m=MANY), empty(1 << 22)
    bound, free = gemm.prepare_mm_fp4(**t, workspace=own), gemm.prepare_mm_fp4(**t)
    bound()
    free()
    first = allocated[-1]
    monkeypatch.setattr("fake_gpu.stream_of", lambda _: 0x7000)
    assert "another stream" in str(refusal(fake, bound))
    bound(workspace=own)
    free()
    assert fake.last.stream == 0x7000 and was_given(fake, allocated[-1]) and allocated[-1] is not first


def test_no_rows_launch_nothing(fake):
    before = fake.launches
    assert gemm.mm_fp4(**operands(m=0)).shape == gemm.prepare_mm_fp4(**operands(m=0))().shape == (0, 200)
    assert fake.launches == before


SIXTEEN_BITS = {"a": empty(2, 512, dtype=BF16), "a_descale": None}


@pytest.mark.parametrize("call", [gemm.mm_fp4, gemm.prepare_mm_fp4])
@pytest.mark.parametrize(
    ("change", "name", "words"),
    [
        ({"a": None}, "a", "tensor"),
        ({"a": torch.zeros(2, 256, dtype=BYTE)}, "a", "CUDA"),
        ({"a": empty(2, 256, dtype=E4M3)}, "a", "float4_e2m1fn_x2"),
        ({"a": empty(1, 2, 256)}, "a", "2 dimensions"),
        ({"a": empty(2, 512)}, "a", "[m, k / 2] = [2, 256]"),
        ({"a": empty(256, 2).T}, "a", "stride of 1"),
        ({"a": empty(2, 260)[:, :256]}, "a", "its row_bytes must be a multiple of 8"),
        ({"a": empty(2, 272)[:, 8:264]}, "a", "aligned"),
        (SIXTEEN_BITS | {"a": empty(2, 256, dtype=BF16)}, "a", "[m, k] = [2, 512]"),
        ({"b": empty(256, 200)}, "b", "weight.T"),
        ({"b": empty(200, 256)}, "b", "weight.T"),
        ({"b": empty(1, 256).expand(200, 256).T}, "b", "weight.T"),
        ({"b": empty(200, 256, dtype=BF16).T}, "b", "uint8"),
        ({"b": empty(200, 256, on=OnGpu1).T}, "b", "cuda:0"),
        (operands(k=48) | MX, "b", "multiple of MXFP4's block size"),
        ({"a_descale": None}, "a_descale", "since activations is fp4"),
        ({"a": empty(2, 512, dtype=BF16)}, "a_descale", "must be None"),
        ({"a_descale": empty(2, 32)}, "a_descale", "would suit the linear layout"),
        ({"a_descale": empty(8, 32)}, "a_descale", "would suit the 8x4 layout"),
        ({"a_descale": empty(32, 128).T}, "a_descale", "contiguous"),
        ({"a_descale": empty(128, 32, dtype=torch.float8_e8m0fnu)}, "a_descale", "must be uint8 or float8_e4m3fn"),
        (operands(block=32), "a_descale", "would suit the 128x4 layout with block size 32"),
        ({"b_descale": empty(256, 32)}, "b_descale", "scales.T"),
        ({"b_descale": empty(200, 32).T}, "b_descale", "would suit the linear layout"),
        ({"b_descale": empty(256, 32, dtype=torch.float32).T}, "b_descale", "float32"),
        ({"b_descale": empty(8200)[8:]}, "b_descale", "aligned"),
        ({"alpha": 0.5}, "alpha", "tensor"),
        ({"alpha": empty(1)}, "alpha", "float32, not uint8"),
        ({"alpha": empty(2, dtype=torch.float32)}, "alpha", "must have 1 element,"),
        ({"out_dtype": torch.float32}, "out_dtype", "float16"),
        ({"out": empty(2, 200, dtype=torch.float32)}, "out", "float16"),
        ({"out": empty(2, 200, dtype=BF16), "out_dtype": FP16}, "out", "out_dtype"),
        ({"out": empty(200, 2, dtype=BF16)}, "out", "[m, n]"),
        ({"out": empty(2, 204, dtype=BF16)[:, :200]}, "out", "stride"),
        ({"block_size": 32}, "block_size", "use_nvfp4=True"),
        ({"use_nvfp4": False}, "block_size", "use_nvfp4=False"),
        ({"a_scale_layout": "swizzled"}, "a_scale_layout", "128x4"),
        ({"b_scale_layout": 0}, "b_scale_layout", "string"),
        ({"a_scale_layout": "linear", "use_8x4_sf_layout": True}, "a_scale_layout", "contradicts"),
        (SIXTEEN_BITS | {"a_scale_layout": "linear"}, "a_scale_layout", "only for FP4"),
        (SIXTEEN_BITS | {"use_8x4_sf_layout": True}, "use_8x4_sf_layout", "only for FP4"),
        ({"backend": "trtllm"}, "backend", "shuffled"),
        ({"backend": "cute"}, "backend", '"cudnn", not "cute"'),
        ({"enable_pdl": "yes"}, "enable_pdl", "str"),
        ({"max_sms": -1}, "max_sms", "negative"),
        ({"program": "missing"}, "program", "missing"),
        ({"batch_invariant": "on"}, "batch_invariant", "str"),
        ({"workspace": empty(16, dtype=BF16)}, "workspace", "uint8"),
        (operands(m=MANY) | {"workspace": empty(256)}, "workspace", "at least"),
        (operands(m=MANY) | {"workspace": empty(1 << 24)[16:]}, "workspace", "aligned"),
    ],
)
def test_a_bad_argument_is_refused_by_name(fake, call, change, name, words):
    error = refusal(fake, lambda: call(**operands() | change))
    assert error.argument == name and words in str(error)


@pytest.mark.parametrize("traced", [False, True])
def test_batch_invariance_passes_over_programs_that_cannot_give_it(fake, allocated, traced):
    t = operands() | {"out": empty(2, 200, dtype=BF16), "workspace": empty(1 << 20)}
    prepared = gemm.prepare_mm_fp4(**t, batch_invariant=True)
    for call, design in (
        (lambda: gemm.mm_fp4(**t), b"_few_"),
        (lambda: gemm.mm_fp4(**t, batch_invariant=True), b"_many_"),
        (lambda: prepared(), b"_many_"),
    ):
        torch.compiler.reset()
        (torch.compile(call, backend="eager", fullgraph=True) if traced else call)()
        assert design in fake.last.kernel


def test_batch_invariance_refuses_a_pin_that_cannot_give_it(fake):
    usual = gemm.prepare_mm_fp4(**operands()).program
    error = refusal(fake, lambda: gemm.mm_fp4(**operands(), batch_invariant=True, program=usual))
    assert error.argument == "program" and "batch_invariant" in str(error)
    with pytest.raises(Error, match="needs batch_invariant"):
        gemm.mm_fp4(**operands(), batch_invariant=True, backend="cudnn")


@pytest.mark.parametrize("backend", ["cublaslt", "cudnn"])
def test_a_named_back_end_is_not_replaced_by_ingots_own(fake, backend):
    own = gemm.prepare_mm_fp4(**operands(), backend="ingot").program
    with pytest.raises(Error, match="backend"):
        gemm.mm_fp4(**operands(), backend=backend, program=own)


def test_a_workspace_is_made_for_each_call_unless_one_is_given(fake, allocated):
    t = operands(m=MANY) | {"out": empty(MANY, 200, dtype=BF16)}
    prepared = gemm.prepare_mm_fp4(**t)
    assert prepared.workspace_bytes > 0 and not allocated
    for call in (lambda **given: gemm.mm_fp4(**t, **given), prepared):
        call()
        made = allocated.pop()
        assert made.shape == (prepared.workspace_bytes,) and was_given(fake, made)
        own = empty(prepared.workspace_bytes)
        call(workspace=own)
        assert was_given(fake, own) and not allocated
    gemm.prepare_mm_fp4(**t, workspace=own)()
    assert was_given(fake, own) and not allocated
    assert refusal(fake, lambda: prepared(workspace=own[:-1])).argument == "workspace"


def test_a_prepared_call_replaces_tensors_for_one_launch(fake):
    t, others, alpha = operands(), operands(), empty(1, dtype=torch.float32)
    before = fake.launches
    prepared = gemm.prepare_mm_fp4(**t)
    assert fake.launches == before
    for given, used in ((others | {"alpha": alpha}, [*others.values(), alpha]), ({}, [*t.values(), None])):
        assert prepared(**given) is prepared.out
        p = params(fake)
        assert [p.a.data, p.b.data, p.a.scales, p.b.scales, p.alpha] == [
            None if each is None else each.data_ptr() for each in used
        ]
    assert fake.last.kernel.decode() == f"ingot_mm_fp4_{prepared.program}"
    for name, tensor in (("a", empty(3, 256)), ("b_descale", empty(8192)), ("alpha", empty(2, dtype=torch.float32))):
        assert refusal(fake, lambda given={name: tensor}: prepared(**given)).argument == name
    out = prepared.out
    prepared.release_prepared_operands()
    assert refusal(fake, prepared).argument == "out"
    assert prepared(t["a"], t["a_descale"], out) is out


@pytest.mark.parametrize("dynamic", [False, True])
def test_calls_trace_as_one_op_each(fake, dynamic):
    prepared = gemm.prepare_mm_fp4(**operands())
    ops = []

    def record(graph, _):
        ops.extend(node.target for node in graph.graph.nodes if "ingot" in str(node.target))
        return graph

    def calls(a, b, a_descale, b_descale):
        return gemm.mm_fp4(a, b, a_descale, b_descale, out_dtype=FP16), prepared(a, a_descale)

    torch.compiler.reset()
    before = fake.launches
    out, _ = torch.compile(calls, backend=record, fullgraph=True, dynamic=dynamic)(**operands())
    assert (out.shape, out.dtype, fake.launches) == ((2, 200), FP16, before + 2)
    assert ops == [torch.ops.ingot.mm_fp4.default] * 2
