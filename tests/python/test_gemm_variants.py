"""What packed scales, the other layouts and SwiGLU hand to the kernel."""

import itertools

import pytest
import torch
from fake_gpu import empty, operands
from ingot_kernels import ArgumentError, gemm

E4M3 = torch.float8_e4m3fn
MASKED, INDPTR = 1, 2


def masked_operands(groups=3, rows=6, words=3, dtype=torch.float32):
    t = operands(groups=groups)
    t.update(a=empty(groups, rows, 384, dtype=E4M3), a_scale=empty(groups, rows, words, dtype=dtype))
    t.update(m_indices=empty(groups, dtype=torch.int32), out=empty(groups, rows, 256, dtype=torch.bfloat16))
    return t


def assert_addresses_match(array, tensor):
    """The kernel's address of each word of masked scales is PyTorch's."""
    groups, rows, words = tensor.shape
    for g, r, w in itertools.product(range(groups), range(rows), range(words)):
        offset = g * array.expert_stride + (g * rows + r) * array.row_stride + w * array.word_stride
        assert array.words + 4 * offset == tensor[g, r, w].data_ptr()


@pytest.mark.parametrize(("groups", "rows"), [(3, 6), (1, 6), (3, 1)])
@pytest.mark.parametrize("arrange", [lambda s: s, gemm.get_mn_major_tma_aligned_tensor])
def test_masked_scales_are_found_in_either_layout(fake, groups, rows, arrange):
    t = masked_operands(groups, rows)
    t["a_scale"] = arrange(t["a_scale"])
    gemm.m_grouped_fp8_gemm_nt_masked((t["a"], t["a_scale"]), (t["b"], t["b_scale"]), t["out"], t["m_indices"], 2)
    p = fake.last.gemm
    assert (p.layout, p.m, p.alignment, p.label_count, p.a.strides[0]) == (MASKED, groups * rows, rows, groups, 384)
    assert_addresses_match(p.a_scales, t["a_scale"])


def test_expected_m_steers_the_route(fake):
    t = masked_operands(rows=8192)
    kernels = []
    for expected_m in (1, 8192):
        out = gemm.batch_deepgemm_fp8_nt_groupwise(
            t["a"], t["b"], t["a_scale"], t["b_scale"], t["m_indices"], expected_m
        )
        kernels.append(fake.last.kernel)
    assert out.shape == (3, 8192, 256) and b"few_rows" in kernels[0] and b"many_rows" in kernels[1]


@pytest.mark.parametrize("mode", ["MN", "K"])
def test_indptr_takes_flashinfers_two_shapes_of_scales(fake, mode):
    t = {**operands(), "m_indptr": empty(4, dtype=torch.int32)}
    del t["m_indices"]
    if mode == "MN":
        t.update(a_scale=empty(3, 256), b_scale=empty(3, 3, 2))
    gemm.group_gemm_fp8_nt_groupwise(**t, scale_major_mode=mode)
    p = fake.last.gemm
    assert (p.layout, p.label_count) == (INDPTR, 4)
    assert (p.a_scales.word_stride, p.b_scales.word_stride) == ((256, 2) if mode == "MN" else (1, 1))
    with pytest.raises(ArgumentError, match="'a_scale' must have the shape"):
        gemm.group_gemm_fp8_nt_groupwise(**t, scale_major_mode="K" if mode == "MN" else "MN")
    for name, value in (
        ("mma_sm", 3),
        ("backend", "cutie"),
        ("scale_major_mode", "mn"),
        ("m_indptr", t["m_indptr"][:3]),
    ):
        with pytest.raises(ArgumentError, match=f"'{name}'"):
            gemm.group_gemm_fp8_nt_groupwise(**{"scale_major_mode": mode, **t, name: value})


@pytest.mark.parametrize(
    ("b_scale", "strides"),
    [(empty(3, 2, 2, dtype=torch.int32), (4, 2, 1)), (empty(3, 2, 256, dtype=torch.int32).mT, (512, 128, 256))],
)
def test_packed_weight_scales_may_be_compact_or_deep_gemms(fake, b_scale, strides):
    t = {**operands(k=640), "a_scale": empty(2, 256, dtype=torch.int32).T, "b_scale": b_scale}
    gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous(**t).launch()
    p = fake.last.gemm
    assert p.packed and (p.b_scales.expert_stride, p.b_scales.row_stride, p.b_scales.word_stride) == strides


@pytest.mark.parametrize("packed", [False, True])
def test_swiglu_makes_outputs_that_the_down_projection_takes(fake, packed):
    t = masked_operands(words=1, dtype=torch.int32) if packed else masked_operands()
    del t["out"]
    dtype = t["a_scale"].dtype
    t.update(b=empty(3, 1280, 384, dtype=E4M3), b_scale=empty(3, 10, 1 if packed else 3, dtype=dtype))
    q, scales = gemm.grouped_fp8_gemm_swiglu(**t, layout="masked")
    assert (q.shape, scales.shape, b"swiglu" in fake.last.kernel) == ((3, 6, 640), (3, 6, 2 if packed else 5), True)
    assert_addresses_match(fake.last.gemm.out_scales, scales)
    down = empty(3, 128, 640, dtype=E4M3), empty(3, 1, scales.shape[2], dtype=dtype)
    gemm.m_grouped_fp8_gemm_nt_masked((q, scales), down, empty(3, 6, 128, dtype=torch.bfloat16), t["m_indices"], 1)
    assert_addresses_match(fake.last.gemm.a_scales, scales)


def test_flashinfers_prepared_swiglu_takes_new_outputs(fake):
    t = operands()
    del t["out"]
    prepared = gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous_silu_quant(**t, group_counts=[1, 0, 2])
    other = empty(256, 1)
    q, scales = prepared.launch(out_s=other)
    assert prepared.program.startswith("swiglu_") and q is prepared.out_q and scales is other
    assert (fake.last.gemm.out, fake.last.gemm.out_scales.words) == (q.data_ptr(), other.data_ptr())
    with pytest.raises(ArgumentError, match="'out_s' must be float32"):
        gemm.prepare_group_gemm_fp8_nt_groupwise_contiguous_silu_quant(**t, out_s=empty(256, 1, dtype=torch.int32))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"a": empty(3, 8, 384, dtype=E4M3)[:, :6]}, "'a' must have no gap between its groups"),
        (
            {"a": empty(2, 6, 384, dtype=E4M3)},
            r"'a' must have the shape \[groups, ceil\(m / groups\), k\] = \[3, 6, 384\]",
        ),
        ({"a_scale": empty(1, 6, 3).expand(3, 6, 3)}, "'a_scale' must not be broadcast"),
        ({"a_scale": empty(6, 3, 3).transpose(0, 1)}, "'a_scale' does not suit"),
        ({"a_scale": empty(3, 6, 1, dtype=torch.int32)}, "'b_scale' must be int32, not float32"),
        ({"b_scale": empty(3, 256, 3)}, "'b_scale' must have the shape"),
        ({"m_indices": empty(18, dtype=torch.int32)}, r"'m_indices' must have the shape \[groups\]"),
        ({"layout": "psum"}, "'layout' must be"),
    ],
)
def test_a_bad_masked_call_is_refused_by_name(fake, change, said):
    with pytest.raises(ArgumentError, match=said):
        gemm.grouped_fp8_gemm(**{**masked_operands(), "layout": "masked", **change})


def test_swiglu_needs_whole_groups_of_gate_and_up_columns(fake):
    with pytest.raises(ArgumentError, match="'b' does not suit: its n must be a multiple of 256"):
        gemm.grouped_fp8_gemm_swiglu(**{**operands(n=384), "out": None})


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_peers_dense_and_psum_calls_trace_whole(fake, dynamic):
    t = operands()
    a, b, d = (t["a"], t["a_scale"]), (t["b"], t["b_scale"]), t["out"]
    dense, packed = (b[0][0], b[1][0]), (b[0], empty(3, 2, 1, dtype=torch.int32))

    def calls(ends):
        gemm.m_grouped_fp8_gemm_nt_contiguous(a, packed, d, ends, use_psum_layout=True, expected_m_for_psum_layout=9)
        gemm.fp8_gemm_nt(a, dense, d, d)
        return gemm.gemm_fp8_nt_groupwise(a[0], dense[0], a[1], dense[1], "K")

    torch.compiler.reset()
    before = fake.launches
    out = torch.compile(calls, backend="eager", fullgraph=True, dynamic=dynamic)(empty(3, dtype=torch.int32))
    assert (out.shape, fake.launches - before) == (d.shape, 4)
