"""What each way of calling the GEMM hands to the kernel, and what it refuses."""

import json
import pickle

import ingot_kernels
import pytest
import torch
from fake_gpu import OnGpu0, OnGpu1, empty, operands, stream_of
from ingot_kernels import ArgumentError, _older_torch, gemm

E4M3 = torch.float8_e4m3fn


def as_deep_gemm(a, b, a_scale, b_scale, m_indices, out, **options):
    return gemm.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), (b, b_scale), out, m_indices, **options)


def refusal(fake, call):
    before = fake.launches
    with pytest.raises(ArgumentError) as caught:
        call()
    assert fake.launches == before
    assert f"'{caught.value.argument}'" in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    "call",
    [
        gemm.grouped_fp8_gemm,
        gemm.group_deepgemm_fp8_nt_groupwise,
        gemm.group_gemm_fp8_nt_groupwise_contiguous,
        as_deep_gemm,
        lambda **t: gemm.prepare_grouped_fp8_gemm(**t).launch(),
        lambda **t: gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous(**t, alignment=128)(),
    ],
)
def test_each_call_launches_on_its_tensors_device_and_current_stream(fake, call):
    t = operands(on=OnGpu1)
    call(**t)
    launch, p = fake.last, fake.last.gemm
    assert (launch.device, launch.stream) == (1, stream_of(1))
    assert [p.a.base, p.b.base, p.a_scales.words, p.b_scales.words, p.labels, p.out] == [
        each.data_ptr() for each in t.values()
    ]
    assert (p.m, p.n, p.k_blocks, p.groups, p.alignment, p.status) == (256, 256, 3, 3, 128, None)


def recorded_invariance(file):
    return [json.loads(line)["batch_invariant"] for line in file.read_text().splitlines()]


@pytest.mark.parametrize(
    "call",
    [
        gemm.grouped_fp8_gemm,
        gemm.grouped_fp8_gemm_swiglu,
        gemm.prepare_grouped_fp8_gemm,
        gemm.prepare_grouped_fp8_gemm_swiglu,
    ],
)
def test_a_call_may_ask_for_batch_invariance(fake, tmp_path, call):
    ingot_kernels.configure(record_shapes=tmp_path / "shapes.jsonl")
    t = operands()
    del t["out"]
    call(**t)
    call(**t, batch_invariant=True)
    assert recorded_invariance(tmp_path / "shapes.jsonl") == ["off", "on"]


@pytest.mark.parametrize("by_variable", [False, True])
def test_the_runtime_can_make_deep_gemms_calls_batch_invariant(fake, tmp_path, monkeypatch, by_variable):
    monkeypatch.setenv("INGOT_BATCH_INVARIANT", str(int(by_variable)))
    ingot_kernels.configure(record_shapes=tmp_path / "shapes.jsonl", batch_invariant=not by_variable)
    as_deep_gemm(**operands())
    assert recorded_invariance(tmp_path / "shapes.jsonl") == ["on"]


def test_the_options_reach_the_launch_and_a_missing_output_is_made(fake):
    t = operands()
    del t["out"]
    status = empty(1, dtype=torch.int32)
    out = gemm.grouped_fp8_gemm(**t, alignment=64, status=status, pdl=True, max_sms=3, program="many_rows")
    launch = fake.last
    assert (out.shape, out.dtype, out.data_ptr()) == ((256, 256), torch.bfloat16, launch.gemm.out)
    assert (launch.kernel, launch.pdl, launch.blocks) == (b"ingot_grouped_fp8_gemm_many_rows", True, 3)
    assert (launch.gemm.alignment, launch.gemm.status) == (64, status.data_ptr())


def test_the_hint_steers_the_route_as_explain_says(fake):
    kernels = set()
    for valid_rows in (1, 4096):
        as_deep_gemm(**operands(m=4096), valid_rows=valid_rows)
        shape = {"m": 4096, "n": 256, "k": 384, "groups": 3, "valid_rows": valid_rows}
        kernels.add(fake.last.kernel)
        assert fake.last.kernel.decode().endswith(ingot_kernels.explain_route("grouped_fp8_gemm", shape)["program"])
    assert len(kernels) == 2


@pytest.mark.parametrize("m", [1, 2, 130])
@pytest.mark.parametrize("k", [128, 384])
@pytest.mark.parametrize("n", [128, 256])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_kernel_steps_through_views_as_pytorch_does(fake, m, k, n, transposed):
    t = operands(m, n, k)
    t["a"] = empty(m, k + 16, dtype=E4M3)[:, 16:]
    t["b"] = empty(3, n + 1, k + 32, dtype=E4M3)[:, 1:, :k]
    t["out"] = empty(m, n + 8, dtype=torch.bfloat16)[:, :n]
    t["a_scale"] = empty(m, k // 128 + 1)[:, 1:]
    if transposed:
        t["a_scale"] = gemm.get_mn_major_tma_aligned_tensor(t["a_scale"])
        t["b_scale"] = t["b_scale"].mT.contiguous().mT
    gemm.grouped_fp8_gemm(**t)
    p = fake.last.gemm
    seen = {
        "a": (p.a.strides[0], 1),
        "b": (p.b.strides[1], p.b.strides[0], 1),
        "out": (p.out_row_bytes // 2, 1),
        "a_scale": (p.a_scales.row_stride, p.a_scales.word_stride),
        "b_scale": (p.b_scales.expert_stride, p.b_scales.row_stride, p.b_scales.word_stride),
    }
    for name, strides in seen.items():
        for size, wanted, given in zip(t[name].shape, t[name].stride(), strides, strict=True):
            assert size == 1 or given == wanted, name


def offloaded(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


BAD_TENSORS = [
    ("b_scale", lambda: offloaded(empty(3, 2, 3)), "has no storage"),
    ("a", lambda: empty(256, 384, dtype=torch.bfloat16), "must be float8_e4m3fn, not bfloat16"),
    ("b", lambda: empty(3, 256, 384, dtype=torch.float8_e5m2), "not float8_e5m2"),
    ("a_scale", lambda: empty(256, 3, dtype=torch.float64), "must be float32 or int32, not float64"),
    ("m_indices", lambda: empty(256, dtype=torch.int64), "must be int32, not int64"),
    ("out", lambda: empty(256, 256, dtype=torch.float16), "must be bfloat16, not float16"),
    ("a", lambda: torch.empty(256, 384, dtype=E4M3), "must be on a CUDA device, not on cpu"),
    ("a", lambda: torch.empty(256, 384, dtype=E4M3, device="meta"), "CUDA device"),
    ("b_scale", lambda: torch.zeros(3, 2, 3).to_sparse(), "dense tensor"),
    ("b_scale", lambda: empty(3, 2, 3, on=OnGpu1), "must be on cuda:0, as .* is, not on cuda:1"),
    ("m_indices", lambda: [0] * 256, "must be a tensor, not list"),
    ("b", lambda: None, "must be a tensor, not None"),
    ("a", lambda: empty(2, 128, 384, dtype=E4M3), "must have 2 dimensions"),
    ("a", lambda: empty(*[1] * 9, dtype=E4M3), "at most 8 dimensions"),
    ("b", lambda: empty(3, 256, 256, dtype=E4M3), r"\[3, 256, 384\], not \[3, 256, 256\]"),
    ("a_scale", lambda: empty(3, 256), r"\[256, 3\], not \[3, 256\]"),
    ("b_scale", lambda: empty(3, 3, 2), r"\[3, 2, 3\], not \[3, 3, 2\]"),
    ("m_indices", lambda: empty(3, dtype=torch.int32), r"\[256\], not \[3\]"),
    ("out", lambda: empty(255, 256, dtype=torch.bfloat16), r"\[256, 256\], not \[255, 256\]"),
    ("a", lambda: empty(384, 256, dtype=E4M3).T, "stride of 1"),
    ("out", lambda: empty(256, 256, dtype=torch.bfloat16).T, "stride of 1"),
    ("a", lambda: empty(1, 384, dtype=E4M3).expand(256, 384), "broadcast"),
    ("b", lambda: empty(1, 256, 384, dtype=E4M3).expand(3, 256, 384), "broadcast"),
    ("a_scale", lambda: empty(256, 1).expand(256, 3), "row-major or column-major"),
    ("a_scale", lambda: empty(1, 3).expand(256, 3), "row-major or column-major"),
    ("a_scale", lambda: empty(256, 6)[:, ::2], "row-major or column-major"),
    ("b_scale", lambda: empty(3, 2, 4)[..., :3], "must be contiguous"),
    ("m_indices", lambda: empty(512, dtype=torch.int32)[::2], "must be contiguous"),
    ("a", lambda: empty(256, 392, dtype=E4M3)[:, :384], "its row_stride must be a multiple of 16"),
    ("b", lambda: empty(256, 3, 384, dtype=E4M3).transpose(0, 1), "its group_stride must be"),
    ("out", lambda: empty(256, 264, dtype=torch.bfloat16)[:, 1:257], "aligned to 16 bytes"),
]


@pytest.mark.parametrize(("name", "make", "rule"), BAD_TENSORS)
def test_a_bad_tensor_is_refused_by_the_callers_name_for_it(fake, name, make, rule):
    t = {**operands(), name: make()}
    with pytest.raises(ValueError, match=rule):
        gemm.grouped_fp8_gemm(**t)
    assert refusal(fake, lambda: gemm.prepare_grouped_fp8_gemm(**t)).argument == name
    in_deep_gemm = {
        "a": "a[0]",
        "a_scale": "a[1]",
        "b": "b[0]",
        "b_scale": "b[1]",
        "out": "d",
        "m_indices": "grouped_layout",
    }
    assert refusal(fake, lambda: as_deep_gemm(**t)).argument == in_deep_gemm[name]
    prepared = gemm.prepare_grouped_fp8_gemm(**operands())
    if t[name] is not None:
        assert refusal(fake, lambda: prepared.launch(**{name: t[name]})).argument == name


def test_a_size_off_the_grid_names_its_tensor(fake):
    assert "'a' does not suit: its k must be a multiple of 16" in str(
        refusal(fake, lambda: gemm.grouped_fp8_gemm(**operands(k=200)))
    )
    assert "'b' does not suit: its n must be a multiple of 8" in str(
        refusal(fake, lambda: gemm.grouped_fp8_gemm(**operands(n=100)))
    )


@pytest.mark.parametrize(
    ("call", "name", "value"),
    [
        (gemm.grouped_fp8_gemm, "alignment", 48),
        (gemm.grouped_fp8_gemm, "alignment", 128.0),
        (gemm.grouped_fp8_gemm, "valid_rows", -1),
        (gemm.grouped_fp8_gemm, "valid_rows", 2**70),
        (gemm.grouped_fp8_gemm, "valid_rows", torch.tensor(5)),
        (gemm.grouped_fp8_gemm, "max_sms", -(2**32)),
        (gemm.grouped_fp8_gemm, "pdl", "no"),
        (gemm.grouped_fp8_gemm, "program", "few_rows"),
        (gemm.grouped_fp8_gemm, "program", 3),
        (gemm.grouped_fp8_gemm, "status", empty(2, dtype=torch.int32)),
        (as_deep_gemm, "recipe", (1, 1, 128)),
        (as_deep_gemm, "recipe_a", (1, 128)),
        (as_deep_gemm, "epilogue", "relu"),
        (as_deep_gemm, "expected_m_for_psum_layout", 64),
        (gemm.group_deepgemm_fp8_nt_groupwise, "scale_granularity_mnk", (128, 128, 128)),
        (gemm.group_gemm_fp8_nt_groupwise_contiguous, "out_dtype", torch.float16),
        (gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous, "alignment", 48),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(fake, call, name, value):
    assert refusal(fake, lambda: call(**operands(), **{name: value})).argument == name


def test_deep_gemms_options_and_settings_are_honoured(fake):
    before = fake.launches
    as_deep_gemm(**operands(), recipe=(1, 128, 128), disable_ue8m0_cast=True)
    as_deep_gemm(**operands(), recipe_a=(1, 128), recipe_b=[128, 128])
    as_deep_gemm(**operands(m=0))
    assert fake.launches == before + 2
    try:
        gemm.set_mk_alignment_for_contiguous_layout(96)
        gemm.set_num_sms(2)
        gemm.set_pdl(True)
        as_deep_gemm(**operands())
        assert (fake.last.gemm.alignment, fake.last.blocks, fake.last.pdl) == (96, 2, True)
        assert (gemm.get_m_alignment_for_contiguous_layout(), gemm.get_num_sms(), gemm.get_pdl()) == (96, 2, True)
        refusal(fake, lambda: gemm.set_mk_alignment_for_contiguous_layout(100))
    finally:
        gemm.set_mk_alignment_for_contiguous_layout(128)
        gemm.set_num_sms(0)
        gemm.set_pdl(False)


def test_mn_major_scales_keep_their_values():
    scales = torch.rand(2, 5, 3)
    aligned = gemm.get_mn_major_tma_aligned_tensor(scales)
    assert aligned.stride() == (24, 1, 8) and torch.equal(aligned, scales)
    assert gemm.get_mn_major_tma_aligned_tensor(aligned) is aligned


@pytest.mark.parametrize(
    ("row", "label", "said"),
    [(255, -1, None), (7, 3, "row 7 has 3"), (0, -2, "row 0 has -2"), (64, 1, None)],
)
def test_validate_indices_finds_the_first_bad_label(fake, row, label, said):
    t = operands()
    t["m_indices"][128:] = 2
    t["m_indices"][row] = label
    before = fake.launches
    if said is None:
        gemm.group_gemm_fp8_nt_groupwise_contiguous(**t, validate_indices=True)
        assert fake.launches == before + 1
    else:
        assert said in str(
            refusal(fake, lambda: gemm.group_gemm_fp8_nt_groupwise_contiguous(**t, validate_indices=True))
        )


def test_a_prepared_call_takes_new_tensors_for_one_launch_and_can_let_go_of_its_own(fake):
    own, other = operands(), operands()
    prepared = gemm.prepare_grouped_fp8_gemm(**own, program="many_rows")
    assert prepared.program == "many_rows"
    assert prepared.launch(a=other["a"], out=other["out"]) is other["out"]
    assert (fake.last.gemm.a.base, fake.last.gemm.third.base) == (other["a"].data_ptr(), other["out"].data_ptr())
    own["b"].data = other["b"]
    assert prepared.launch() is own["out"]
    assert (fake.last.gemm.a.base, fake.last.gemm.b.base) == (own["a"].data_ptr(), other["b"].data_ptr())

    prepared.release_prepared_operands()
    assert refusal(fake, lambda: prepared.launch(out=other["out"])).argument == "a"
    assert prepared.launch(**other) is other["out"]
    assert refusal(fake, lambda: prepared.launch(**operands(on=OnGpu1))).argument == "a"


def test_a_pytorch_without_the_exchange_api_launches_the_same(fake, monkeypatch):
    class Older(OnGpu0):
        __dlpack_c_exchange_api__ = None
        is_cuda = True

        def get_device(self):
            return 1

    monkeypatch.setattr(_older_torch, "current_stream", stream_of)
    t = operands(on=OnGpu1)
    t["a_scale"] = gemm.get_mn_major_tma_aligned_tensor(t["a_scale"])
    gemm.grouped_fp8_gemm(**t)
    wanted = bytes(fake.last)
    older = {name: tensor.as_subclass(Older) for name, tensor in t.items()}
    gemm.grouped_fp8_gemm(**operands())
    gemm.grouped_fp8_gemm(**older)
    assert bytes(fake.last) == wanted
    older["a"] = older["a"].view(torch.uint8)
    assert "not uint8" in str(refusal(fake, lambda: gemm.grouped_fp8_gemm(**older)))


def test_an_error_survives_the_trip_to_another_process(fake):
    error = refusal(fake, lambda: gemm.grouped_fp8_gemm(**operands(), alignment=1))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.code, copy.argument) == (
        ArgumentError,
        str(error),
        "invalid_argument",
        "alignment",
    )
