"""The ops that stand for Ingot's dense layers in vLLM's compiled graphs."""

import functools
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe.runner import moe_runner
from vllm.utils.torch_utils import direct_register_custom_op

from .._linear import dense_rows, run
from .moe import releasing_early


@torch.library.custom_op("ingot_vllm::either", mutates_args=())
def either(
    stock: Tensor, x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None, release: bool
) -> Tensor:
    """Says that `stock` is this product. It runs only under a compiler that lacks the passes."""
    return stock.clone()


@torch.library.custom_op("ingot_vllm::linear", mutates_args=())
def linear(x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None, release: bool) -> Tensor:
    return run(x, weight, scale, bias, release)


@torch.library.custom_op("ingot_vllm::norm_linear", mutates_args=())
def norm_linear(
    x: Tensor,
    residual: Tensor,
    gamma: Tensor,
    eps: float,
    weight: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    release: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """What `fused_add_rms_norm` gives, and then the product."""
    norm_out, residual_out = x.new_empty(x.shape), x.new_empty(x.shape)
    norm = {"gamma": gamma.detach(), "eps": eps, "residual": dense_rows(residual)}
    return (
        norm_out,
        residual_out,
        run(x, weight, scale, bias, release, norm_out=norm_out, residual_out=residual_out, **norm),
    )


def _product_like(x: Tensor, weight: Tensor, *_: Any) -> Tensor:
    return torch.empty((x.shape[0], weight.shape[0]), dtype=x.dtype, device=x.device)


def _norm_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


@functools.wraps(moe_runner._moe_forward)
def _releasing_experts(*arguments: Any) -> Any:
    with releasing_early():
        return moe_runner._moe_forward(*arguments)


either.register_fake(lambda stock, *_: torch.empty_like(stock))
linear.register_fake(_product_like)
norm_linear.register_fake(lambda x, _r, _g, _e, weight, *_: (_norm_like(x), _norm_like(x), _product_like(x, weight)))

EXPERTS = torch.ops.vllm.moe_forward.default
_library = torch.library.Library("ingot_vllm", "FRAGMENT")  # type: ignore[no-untyped-call]
direct_register_custom_op(
    "moe_forward",
    _releasing_experts,
    mutates_args=["hidden_states"],
    fake_impl=moe_runner._moe_forward_fake,
    target_lib=_library,
    dispatch_key="CompositeExplicitAutograd",
    tags=tuple(EXPERTS.tags),
)
