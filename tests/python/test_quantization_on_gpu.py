"""The quantisers against PyTorch on the CPU, whose division is exact."""

import pytest
import torch
from ingot_kernels import quantization as q
from torch.nn.functional import pad

pytestmark = pytest.mark.usefixtures("gpu")


def reference(x, tile_rows, floor, power_of_two):
    x = x.cpu().float()
    m, k = x.shape
    tiles = pad(x, (0, -k % 128, 0, -m % tile_rows)).unflatten(1, (-1, 128)).unflatten(0, (-1, tile_rows))
    scale = tiles.abs().amax((1, 3)).clamp(floor) / 448
    if power_of_two:
        scale = scale.clamp(1e-10).double().log2().ceil().exp2().float()
    return (x / spread(scale, tile_rows, x.shape)).to(torch.float8_e4m3fn), scale


def spread(scale, tile_rows, shape):
    return scale.repeat_interleave(tile_rows, 0).repeat_interleave(128, 1)[: shape[0], : shape[1]]


def packed(scale):
    codes = (scale.cpu().view(torch.int32) >> 23).to(torch.uint8)
    return pad(codes, (0, -codes.shape[-1] % 4)).contiguous().view(torch.int32)


def assert_same(got, wanted):
    for mine, theirs in zip(got, wanted, strict=True):
        assert mine.dtype == theirs.dtype
        bits = torch.uint8 if mine.element_size() == 1 else torch.int32
        assert torch.equal(mine.view(bits).cpu(), theirs.view(bits).cpu())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("use_ue8m0", [False, True])
def test_deep_gemms_casts(dtype, use_ue8m0):
    x = torch.randn(133, 656, device="cuda").to(dtype)
    x[128:] = 0
    assert_same(q.per_token_cast_to_fp8(x, use_ue8m0), reference(x, 1, 1e-4, use_ue8m0))
    assert_same(q.per_block_cast_to_fp8(x, use_ue8m0), reference(x, 128, 1e-4, use_ue8m0))


def test_packing_at_once_and_afterwards_agree():
    x = torch.randn(133, 656, device="cuda")
    values, scale = reference(x, 1, 1e-10, True)
    assert_same(q.quantize_fp8(x, scale_format="ue8m0", scale_layout="mn_major"), (values, packed(scale)))
    assert_same([q.get_mn_major_tma_aligned_packed_ue8m0_tensor(scale.cuda())], [packed(scale)])


def test_swiglu_leaves_padding_untouched():
    # The sigmoid of 32 is 1 in float32.
    up = torch.randn(6, 256, device="cuda").bfloat16()
    labels = torch.tensor([0, -1, -1, 3, 3, -1], device="cuda", dtype=torch.int32)
    out, scale = torch.ones(6, 256, device="cuda").to(torch.float8_e4m3fn), torch.ones(6, 2, device="cuda")
    q.quantize_fp8(torch.cat([torch.full_like(up, 32), up], 1), out, scale, swiglu=True, m_indices=labels)
    live = (labels >= 0).cpu()[:, None]
    for got, wanted in zip((out, scale), reference(up * 32, 1, 1e-10, False), strict=True):
        assert torch.equal(got.cpu().float(), torch.where(live, wanted.float(), 1))


def test_a_checkpoints_weights_pack_only_after_requantizing():
    x, scale = q.quantize_fp8_blocks(torch.randn(300, 656, device="cuda"))
    status = torch.zeros(1, device="cuda", dtype=torch.int32)
    q.pack_ue8m0(scale, status=status)
    assert status.item() == q.SCALE_NOT_POWER_OF_TWO

    wanted = reference(x.cpu().float() * spread(scale.cpu(), 128, x.shape), 128, 1e-10, True)
    q.requantize_fp8_blocks(x, scale, inplace=True)
    assert_same((x, scale), wanted)
    words = q.pack_ue8m0(scale, layout="mn_major", weight_rows=300, status=status.zero_())
    assert_same([words], [packed(scale).repeat_interleave(128, 0)[:300]])
    assert status.item() == 0


def test_compiled_calls_give_the_same_bits():
    def calls(x):
        weights, scale = q.requantize_fp8_blocks(*q.quantize_fp8_blocks(x), inplace=True)
        words = q.pack_ue8m0(scale, layout="mn_major", weight_rows=x.shape[0])
        return weights, words, *q.quantize_fp8(x, scale_layout="mn_major", swiglu=True)

    compiled = torch.compile(calls, fullgraph=True)
    for m in (133, 262):
        x = torch.randn(m, 1280, device="cuda").bfloat16()
        assert_same(compiled(x), calls(x))
