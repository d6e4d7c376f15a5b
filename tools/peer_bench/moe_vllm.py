"""The MoE layers that come with vLLM, and the steps that it lends to other peers."""

import functools
import json
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from moe_problems import LIMITS, OAI_ALPHA, Choices, Configuration, Layer, Shape
from moe_weights import BLOCK, FORMATS, Checkpoint, Projection, round_up
from torch import Tensor

_ACTIVATIONS = {"swiglu_oai": "SWIGLUOAI_UNINTERLEAVE", "geglu_tanh": "GELU_TANH", "relu2": "RELU2_NO_MUL"}
# The formats of Triton's fused_moe, and how the names of their tuned tables end.
TRITON_FORMATS = {
    "fp8_block": "dtype=fp8_w8a8,block_shape=[128,128]",
    "fp8_channel": "dtype=fp8_w8a8",
    "int4": "dtype=int4_w4a16",
    "bf16": "",
}
# More of its tiles to try: M, N, K, warps and stages.
_FEW_ROWS = (16, 64, 128, 4, 4), (16, 128, 128, 4, 3), (32, 128, 64, 4, 4)
_MANY_ROWS = (64, 128, 128, 4, 3), (128, 128, 128, 8, 3), (128, 256, 64, 8, 4)


def fused_moe(module: str = "") -> Any:
    return import_module(f"vllm.model_executor.layers.fused_moe.{module}".rstrip("."))


def _utilities(module: str) -> Any:
    return import_module(f"vllm.model_executor.layers.quantization.utils.{module}")


def quantize(x: Tensor) -> Any:
    return _utilities("fp8_utils").per_token_group_quant_fp8(x, BLOCK, use_ue8m0=False)


def top_k(x: Tensor, choices: Choices) -> tuple[Tensor, Tensor]:
    weights, ids, _ = fused_moe("router.fused_topk_router").fused_topk(x, choices.logits, choices.ids.shape[1], True)
    return ids, weights


def sort(ids: Tensor, block_rows: int, experts: int) -> Any:
    """The rows in blocks of one expert each, each block's expert, and the count of rows with padding."""
    return fused_moe("moe_align_block_size").moe_align_block_size(ids, block_rows, experts)


def _activation(shape: Shape) -> tuple[Any, float | None, float, float]:
    """Its kind, its limit, its alpha, and what it adds to the up projection."""
    kind = fused_moe("activation").MoEActivation[_ACTIVATIONS.get(shape.activation, "SILU")]
    oai = shape.activation == "swiglu_oai"
    return kind, LIMITS.get(shape.activation), OAI_ALPHA if oai else 1.0, float(oai)


def triton_configurations(shape: Shape) -> list[Configuration]:
    """vLLM's own choice, and the nearest row of its table for each Hopper GPU: few shapes have one for all."""
    few_rows = shape.tokens * shape.top_k <= 16 * shape.experts
    if shape.weights == "int4":  # It chooses N and K. Its M for a few tokens is meant for another kernel.
        heights = (16,) if few_rows else (32, 64)
        return [{"tiles": {"BLOCK_SIZE_M": m, "GROUP_SIZE_M": 1, "SPLIT_K": 1}} for m in heights]
    tiles: list[Configuration | None] = [None]
    for file in sorted(Path(fused_moe().__file__).with_name("configs").glob("*device_name=NVIDIA_H*")):
        experts, width, _, *kind = file.stem.replace(" ", "").split(",")
        same_sizes = (experts, width) == (f"E={shape.experts}", f"N={shape.intermediate}")
        if same_sizes and ",".join(kind) == TRITON_FORMATS[shape.weights]:
            table = {int(tokens): row for tokens, row in json.loads(file.read_text()).items() if tokens.isdigit()}
            tiles.append(table[min(table, key=lambda tokens: abs(tokens - shape.tokens))])
    if not shape.w8a8:  # for which it has the fewest tables
        for m, n, k, warps, stages in _FEW_ROWS if few_rows else _MANY_ROWS:
            sizes = {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k, "GROUP_SIZE_M": 1, "SPLIT_K": 1}
            tiles.append({**sizes, "num_warps": warps, "num_stages": stages})
    return [{"tiles": each} for index, each in enumerate(tiles) if each not in tiles[:index]]


def triton(shape: Shape, checkpoint: Checkpoint, tiles: Configuration | None) -> Layer:
    """The class that a server runs, which fuses the activation with its quantiser, as `fused_experts` does not."""
    config, classes = fused_moe("config"), fused_moe("experts.triton_moe")
    gate_up, down = checkpoint.once(Checkpoint.padded, 1, BLOCK if shape.weights == "fp8_block" else 1)
    kind, limit, alpha, beta = _activation(shape)
    sizes = config.FusedMoEConfig(
        **dict.fromkeys(("num_experts", "num_local_experts", "num_logical_experts"), shape.experts),
        experts_per_token=shape.top_k,
        hidden_dim=shape.hidden,
        intermediate_size=down.k,
        activation=kind,
        device=down.tensors.codes.device,
        routing_method=config.RoutingMethodType.Renormalize,
        moe_parallel_config=config.FusedMoEParallelConfig.make_no_parallel(),
        in_dtype=torch.bfloat16,
    )
    options: Configuration = {"gemm1_clamp_limit": limit, "gemm1_alpha": alpha, "gemm1_beta": beta}
    for name, (_, scales, factors, bias) in (("w1", gate_up.tensors), ("w2", down.tensors)):
        options |= {f"{name}_scale": scales if factors is None else factors[..., None], f"{name}_bias": bias}
    formats: dict[str, Configuration] = {
        "fp8_block": {"quant_dtype": torch.float8_e4m3fn, "block_shape": [BLOCK, BLOCK]},
        "fp8_channel": {"quant_dtype": torch.float8_e4m3fn, "per_act_token_quant": True, "per_out_ch_quant": True},
        "int4": {"weight_dtype": "int4", "block_shape": [0, 32]},
        "bf16": {},
    }
    scheme = config.FusedMoEQuantConfig.make(**formats[shape.weights], **options)
    experts = (classes.TritonWNA16Experts if shape.weights == "int4" else classes.TritonExperts)(sizes, scheme)
    quantization = scheme.quant_dtype, scheme.per_act_token_quant, scheme.block_shape

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        codes, x_scale = fused_moe("utils").moe_kernel_quantize_input(x, None, *quantization)
        workspaces = x.new_empty((2, ids.numel() * max(2 * down.k, shape.hidden)))
        operands = out, codes, gate_up.tensors.codes, down.tensors.codes, weights, ids, kind, shape.experts
        with fused_moe().override_config(tiles):
            experts.apply(*operands, None, x_scale, None, *workspaces, None, False)

    return layer


def marlin_configurations(shape: Shape) -> list[Configuration]:
    """The least padding that it takes, and more that lets it use wider tiles, as vLLM pads gpt-oss."""
    least = BLOCK if shape.weights == "fp8_block" or shape.hidden % BLOCK else 64
    paddings = {
        (round_up(shape.hidden, hidden), round_up(shape.intermediate, intermediate))
        for hidden, intermediate in ((64, least), (64, BLOCK), (256, BLOCK))
    }
    return [{"hidden": hidden, "intermediate": intermediate} for hidden, intermediate in sorted(paddings)]


def _marlin_projection(projection: Projection) -> tuple[Tensor, Tensor | None, Tensor, Tensor | None]:
    """Its codes, bias, scales and global scales, by the steps of vLLM's loader for each format."""
    common, fp4, fp8 = (_utilities(f"marlin_utils{suffix}") for suffix in ("", "_fp4", "_fp8"))
    (codes, _, factors, bias), (bits, _, block, _) = projection.tensors, FORMATS[projection.weights]
    (experts, n, _), k = codes.shape, projection.k
    words, no_order = codes.view(torch.int32).mT.contiguous(), codes.new_empty((experts, 0), dtype=torch.int32)
    codes = import_module("vllm._custom_ops").gptq_marlin_moe_repack(words, no_order, k, n, bits)
    scales = projection.scales_for(1, block[1]).mT if block else factors
    assert scales is not None
    scales, overall = common.marlin_permute_scales(scales.bfloat16(), k, n, block[1] if block else -1), None
    if projection.weights == "nvfp4":
        scales, moved = fp4.nvfp4_marlin_process_scales(scales, a_dtype=torch.bfloat16)
        overall = fp4.nvfp4_marlin_process_global_scale(factors, torch.bfloat16).flatten() / moved
    elif projection.weights.startswith("mx"):
        scales = fp4.mxfp4_marlin_process_scales(scales)
    elif bits == 8:
        scales = fp8.fp8_fused_exponent_bias_into_scales(scales)
    return codes, None if bias is None else common.marlin_permute_bias(bias), scales.view(experts, -1, n), overall


def _marlin_weights(checkpoint: Checkpoint, hidden: int, intermediate: int) -> list[Any]:
    """Each of those for both projections."""
    projections = map(_marlin_projection, checkpoint.padded(hidden, intermediate))
    return [tensor for pair in zip(*projections, strict=True) for tensor in pair]


def marlin(shape: Shape, checkpoint: Checkpoint, hidden: int, intermediate: int) -> Layer:
    *tensors, overall1, overall2 = checkpoint.once(_marlin_weights, hidden, intermediate)
    kind, limit, alpha, beta = _activation(shape)
    code = "uint4b8" if shape.weights == "int4" else "float4_e2m1f" if "fp4" in shape.weights else "float8_e4m3fn"
    call = functools.partial(
        fused_moe("experts.marlin_moe").fused_marlin_moe,
        quant_type_id=getattr(import_module("vllm.scalar_type").scalar_types, code).id,
        global_scale1=overall1,
        global_scale2=overall2,
        activation=kind,
        clamp_limit=limit,
        gemm1_alpha=alpha,
        gemm1_beta=beta,
        moe_sum=lambda rows, out, *_: import_module("vllm._custom_ops").moe_sum(rows, out),
        workspace=_utilities("marlin_utils").marlin_make_workspace_new(tensors[0].device, 4),
    )

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        wide = x if hidden == shape.hidden else torch.nn.functional.pad(x, (0, hidden - shape.hidden))
        result = out if wide is x else torch.empty_like(wide)
        call(wide, *tensors, weights, ids, output=result)
        if result is not out:
            out.copy_(result[:, : shape.hidden])

    return layer


def triton_kernels_configurations(shape: Shape) -> list[Configuration]:
    """MXFP4 is reordered for a number of warps."""
    return [{"warps": warps} for warps in ((4, 8) if shape.weights == "mxfp4" else (8,))]


def _triton_kernels_weights(checkpoint: Checkpoint, warps: int, interleaved: bool) -> list[Configuration]:
    matmul, products = import_module("triton_kernels.matmul_ogs"), []
    for projection in (checkpoint.gate_up, checkpoint.down):
        codes, scales, _, bias = (
            torch.unflatten(each, 1, (2, -1)).transpose(1, 2).flatten(1, 2)
            if each is not None and interleaved and projection.parts == 2
            else each
            for each in projection.tensors
        )
        assert codes is not None
        w, precision = codes.mT, None
        if scales is not None:
            w, flex, scales = _utilities("mxfp4_utils")._swizzle_mxfp4(codes, scales.view(torch.uint8), warps)
            precision = matmul.PrecisionConfig(weight_scale=scales, flex_ctx=matmul.FlexCtx(rhs_data=flex))
        products.append({"w": w, "bias": None if bias is None else bias.float(), "precision_config": precision})
    return products


def triton_kernels(shape: Shape, checkpoint: Checkpoint, warps: int) -> Layer:
    """It fuses only gpt-oss's activation. The others are vLLM's kernels."""
    glue = fused_moe("experts.gpt_oss_triton_kernels_moe")  # which makes triton_kernels importable
    import_module("triton_kernels.matmul_ogs_details.opt_flags").update_opt_flags_constraints({"split_k": 1})
    kind, limit, alpha, beta = _activation(shape)
    fused = None
    if shape.activation == "swiglu_oai":
        swiglu = glue.FnSpecs("swiglu", import_module("triton_kernels.swiglu").swiglu_fn, ("alpha", "limit"))
        fused = glue.FusedActivation(swiglu, (alpha, limit), 2)
    gate_up, down = checkpoint.once(_triton_kernels_weights, warps, fused is not None)

    topk, routing = import_module("triton_kernels.topk").topk, import_module("triton_kernels.routing")

    # Given ids, its top-k kernel only marks them in a bit matrix, far sooner than vLLM's kernel for that does.
    @functools.cache
    def topk_operands(ids: Tensor) -> Configuration:
        """It takes a power of two of them, so some repeat. The first call makes these, outside the graph."""
        k = 1 << (shape.top_k - 1).bit_length()
        logits = torch.zeros(len(ids), shape.experts, device=ids.device)
        return {"x": logits, "k": k, "y_indx": ids.repeat(1, 2)[:, :k].contiguous()}

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        *_, chosen = topk(apply_softmax=False, **topk_operands(ids))
        routes, gather, scatter = routing.routing_from_bitmatrix(chosen, weights, ids, shape.experts, shape.top_k)
        rows = glue.matmul_ogs(x, routing_data=routes, gather_indx=gather, fused_activation=fused, **gate_up)
        if fused is None:
            both, rows = rows, rows.new_empty(len(rows), shape.intermediate)
            fused_moe("activation").apply_moe_activation(kind, rows, both, clamp_limit=limit, alpha=alpha, beta=beta)
        glue.matmul_ogs(rows, routing_data=routes, scatter_indx=scatter, gammas=routes.gate_scal, y=out[None], **down)

    return layer
