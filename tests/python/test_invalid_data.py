"""What all calls share under the rule that a result is right, refused or visibly invalid."""

import ingot_kernels
import pytest
import torch
import torch._dynamo.backends.common
from fake_gpu import OnGpu0, empty, operands
from ingot_kernels import ArgumentError, Error, Operator, gemm, moe, quantization


@pytest.fixture
def used_memory(monkeypatch):
    """What PyTorch hands out uninitialised holds an earlier request's data."""

    def new_empty(like, size, dtype=None):
        tensor = like.new_zeros(size, dtype=dtype)
        tensor.untyped_storage().fill_(0x55)
        return tensor

    monkeypatch.setattr(OnGpu0, "new_empty", new_empty, raising=False)


def is_clear(*tensors):
    return all(not any(bytes(tensor.untyped_storage())) for tensor in tensors)


def test_check_names_the_cause_once_and_the_counter_keeps_it(fake):
    gemm.grouped_fp8_gemm(**operands())
    ingot_kernels.check()
    fake.last.invalid[0] += 2
    with pytest.raises(Error, match=r"grouped_fp8_gemm met a label in m_indices .* \(count: 2\)") as caught:
        ingot_kernels.check()
    assert (caught.value.code, ingot_kernels.counters()["invalid_data"]) == ("invalid_data", 2)
    ingot_kernels.check()


@pytest.mark.parametrize("name", ["a_scale", "m_indices", "out"])
def test_a_tensor_whose_negation_is_pending_is_refused(fake, name):
    t = operands()
    prepared = gemm.prepare_grouped_fp8_gemm(**t)
    negated = {**t, name: torch._neg_view(t[name])}
    for call in gemm.grouped_fp8_gemm, prepared.launch:
        with pytest.raises(ArgumentError, match=f"'{name}' has PyTorch's lazy negation"):
            call(**negated)


def test_writing_to_a_lazy_clone_leaves_its_source_alone(fake):
    t = operands()
    gemm.grouped_fp8_gemm(**{**t, "out": torch._lazy_clone(t["out"])})
    assert fake.last.gemm.out != t["out"].data_ptr()


def test_an_output_that_overlaps_an_input_is_refused_but_a_slice_beside_it_is_not(fake):
    t = operands()
    memory = empty(256, 384 + 512, dtype=torch.uint8)
    t["a"] = memory[:, :384].view(torch.float8_e4m3fn)
    gemm.grouped_fp8_gemm(**{**t, "out": memory[:, 384:].view(torch.bfloat16)})
    with pytest.raises(ArgumentError, match="'out' must not overlap 'a'"):
        gemm.grouped_fp8_gemm(**{**t, "out": memory[:, 368:-16].view(torch.bfloat16)})


def test_a_users_operator_may_work_in_place_but_not_on_shifted_rows(fake):
    rms_norm, rows, weight = Operator("rms_norm"), empty(5, 8), empty(8)
    rms_norm(x=rows, weight=weight, out=rows)
    with pytest.raises(ArgumentError, match="'out' must not overlap 'x'"):
        rms_norm(x=rows[:4], weight=weight, out=rows[1:])


@pytest.mark.usefixtures("used_memory")
def test_the_padding_of_what_ingot_allocates_is_zeros(fake):
    t = {**operands(m=33, n=512), "out": None}
    x, ids = empty(33, 384, dtype=torch.bfloat16), empty(33, 2, dtype=torch.int32)
    assert is_clear(gemm.grouped_fp8_gemm(**t), *gemm.grouped_fp8_gemm_swiglu(**t))
    assert is_clear(*quantization.quantize_fp8(x, m_indices=t["m_indices"]), *moe.dispatch(x, ids, 3)[:2])
    codes, scales = quantization.quantize_fp8(x, scale_layout="mn_major")
    assert is_clear(scales, gemm.get_mn_major_tma_aligned_tensor(t["a_scale"]))
    assert not is_clear(codes), "an output with no padding is not worth clearing"


def test_a_prepared_call_clears_only_the_outputs_that_it_allocated(fake):
    t = operands(n=512)
    given, own = gemm.prepare_grouped_fp8_gemm(**t), gemm.prepare_grouped_fp8_gemm(**{**t, "out": None})
    fused = gemm.prepare_grouped_fp8_gemm_swiglu(**{**t, "out": None})
    for tensor in given.out, own.out, fused.out_q, fused.out_s:
        tensor.untyped_storage().fill_(1)
    assert is_clear(own.launch(), *fused.launch())
    assert not is_clear(given.launch())


@pytest.mark.parametrize("layout", ["contiguous", "indptr"])
@pytest.mark.parametrize(("scale_layout", "unbacked"), [("k_major", True), ("mn_major", True), ("mn_major", False)])
def test_a_batch_traces_without_a_break_even_if_its_size_is_unknown(layout, scale_layout, unbacked):
    class Traced(Exception):
        pass

    def stop(*_):
        raise Traced

    def steps(x, ids, weights, b, b_scale):
        a, a_scale, labels, rows = moe.dispatch(x, ids, 4, layout=layout, scale_layout=scale_layout)
        return moe.combine(gemm.grouped_fp8_gemm(a, b, a_scale, b_scale, labels, layout=layout), rows, weights)

    batch = torch.zeros(5, 256, dtype=torch.bfloat16), torch.zeros(5, 2, dtype=torch.int32), torch.zeros(5, 2)
    for tensor in batch if unbacked else ():
        torch._dynamo.decorators.mark_unbacked(tensor, 0)
    torch.compiler.reset()
    backend = torch._dynamo.backends.common.aot_autograd(fw_compiler=lambda *_: stop)
    with pytest.raises(Traced):
        compiled = torch.compile(steps, fullgraph=True, backend=backend)
        compiled(*batch, torch.zeros(4, 256, 256, dtype=torch.float8_e4m3fn), torch.zeros(4, 2, 2))
