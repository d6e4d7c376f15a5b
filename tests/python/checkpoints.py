"""Random matrices as each kind of checkpoint saves them. Each function gives the fields, and what they mean."""

import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _spread(scales, shape, block):
    return scales.float().repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[: shape[0], : shape[1]]


def _nibbles(n, k):
    codes = torch.randint(16, (n, k))
    return codes, (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8)


def _fp8(n, k):
    return (torch.randn(n, k) * 60).to(torch.float8_e4m3fn)


def _exponents(n, k, typical):
    return (127 + round(torch.tensor(typical).log2().item()) + torch.randint(-1, 2, (n, k))).to(torch.uint8)


def sixteen_bits(n, k):
    weight = (torch.randn(n, k) / k**0.5).bfloat16()
    return {"weight": weight}, weight.float()


def block_fp8(n, k, name="weight_scale_inv", dtype=torch.float32):
    weight, scales = _fp8(n, k), ((torch.rand(-(-n // 128), -(-k // 128)) + 0.5) / 60 / k**0.5).to(dtype)
    return {"weight": weight, name: scales}, weight.float() * _spread(scales, (n, k), (128, 128))


def block_fp8_in_bf16(n, k):
    return block_fp8(n, k, dtype=torch.bfloat16)


def deepseek_v4_fp8(n, k):
    return block_fp8(n, k, "scale", torch.float8_e8m0fnu)


def compressed_block_fp8(n, k):
    return block_fp8(n, k, "weight_scale", torch.float16)


def compressed_channel_fp8(n, k):
    weight, scales = _fp8(n, k), ((torch.rand(n, 1) + 0.5) / 60 / k**0.5).bfloat16()
    return {"weight": weight, "weight_scale": scales}, weight.float() * scales.float()


def modelopt_fp8(n, k):
    weight, scale = _fp8(n, k), (torch.rand(()) + 0.5) / 60 / k**0.5
    return {"weight": weight, "weight_scale": scale, "input_scale": torch.rand(())}, weight.float() * scale


def mxfp8(n, k):
    weight, scales = _fp8(n, k), _exponents(n, k // 32, 1 / 60 / k**0.5)
    return {"weight": weight, "weight_scale_inv": scales}, weight.float() * _spread(
        2 ** (scales - 127.0), (n, k), (1, 32)
    )


def compressed_mxfp4(n, k):
    (codes, packed), scales = _nibbles(n, k), _exponents(n, k // 32, 1 / 3 / k**0.5)
    return {"weight_packed": packed, "weight_scale": scales}, E2M1[codes] * _spread(
        2 ** (scales - 127.0), (n, k), (1, 32)
    )


def deepseek_v4_fp4(n, k):
    fields, values = compressed_mxfp4(n, k)
    return {
        "weight": fields["weight_packed"].view(torch.int8),
        "scale": fields["weight_scale"].view(torch.float8_e8m0fnu),
    }, values


def modelopt_nvfp4(n, k):
    (codes, packed), scales = _nibbles(n, k), (torch.rand(n, k // 16) * 448).to(torch.float8_e4m3fn)
    factor = 10 ** (torch.rand(()) - 0.5) / 800 / k**0.5
    values = E2M1[codes] * _spread(scales, (n, k), (1, 16)) * factor
    return {"weight": packed, "weight_scale": scales, "weight_scale_2": factor, "input_scale": torch.rand(())}, values


def compressed_nvfp4(n, k):
    fields, values = modelopt_nvfp4(n, k)
    divisor = 1 / fields["weight_scale_2"][None]
    return {
        "weight_packed": fields["weight"],
        "weight_scale": fields["weight_scale"],
        "weight_global_scale": divisor,
    }, values


def compressed_int4(n, k, group=32):
    (codes, packed), scales = _nibbles(n, k), (torch.randn(n, k // group) / 5 / k**0.5).bfloat16()
    fields = {"weight_packed": packed.view(torch.int32), "weight_scale": scales, "weight_shape": torch.tensor([n, k])}
    return fields, (codes - 8) * _spread(scales, (n, k), (1, group))


def compressed_int4_in_128s(n, k):
    return compressed_int4(n, k, 128)


def saved_experts(save, count, hidden, intermediate, names=("gate_proj", "up_proj", "down_proj"), owner="experts.{}"):
    """The tensors of each expert's projections, and all experts' values of the gate and up, and of down."""
    tensors, values = {}, []
    for expert in range(count):
        shapes = [(intermediate, hidden)] * (len(names) - 1) + [(hidden, intermediate)]
        made = [save(*shape) for shape in shapes]
        for name, (fields, _) in zip(names, made, strict=True):
            tensors |= {f"{owner.format(expert)}.{name}.{field}": each for field, each in fields.items()}
        values.append((torch.cat([each for _, each in made[:-1]]), made[-1][1]))
    return tensors, *(torch.stack(each) for each in zip(*values, strict=True))
