"""Ingot's dense layers in vLLM's compiled graphs.

vLLM traces a model once, and compiles that for each range of batch sizes. So the trace has the stock kernel and a
marker, and a pass keeps one or the other.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._inductor.pattern_matcher import stable_topological_sort
from vllm.compilation.passes.inductor_pass import InductorPass, get_pass_context
from vllm.compilation.passes.pass_manager import PostGradPassManager
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner

from .._linear import MOST_TOKENS, most_tokens
from .linear_ops import EXPERTS
from .moe import starts_with_ingot

_OPS = torch.ops.ingot_vllm


def _calls(graph: fx.Graph, *ops: Any) -> list[fx.Node]:
    return [node for node in graph.nodes if _op(node) in ops]


def _op(node: Any) -> Any:
    """Also of a call that writes an argument, which the graph wraps."""
    if not isinstance(node, fx.Node):
        return None
    return node.args[0] if getattr(node.target, "__name__", "").startswith("auto_functionalized") else node.target


def _call(graph: fx.Graph, op: Any, arguments: tuple[Any, ...], value: Any) -> fx.Node:
    node = graph.call_function(op, arguments)
    node.meta["val"] = value
    return node


def _readers(node: fx.Node, ignored_output: int | None = None) -> Iterator[fx.Node]:
    for user in node.users:
        if user.target is not operator.getitem:
            yield user
        elif user.args[1] != ignored_output:
            yield from user.users


class ChooseKernels(InductorPass):  # type: ignore[misc]
    def __call__(self, graph: fx.Graph) -> None:
        tokens = get_pass_context().compile_range.end
        for marker in _calls(graph, _OPS.either.default):
            chosen: Any = marker.args[0]
            value, x, weight = (each.meta["val"] for each in (marker, *marker.args[1:3]))  # type: ignore[union-attr]
            if tokens <= most_tokens(weight) and value.is_contiguous() and value.dtype == x.dtype:
                with graph.inserting_before(marker):
                    chosen = _call(graph, _OPS.linear.default, marker.args[1:], value)
            marker.replace_all_uses_with(chosen)
            graph.erase_node(marker)
        if tokens <= MOST_TOKENS:
            graph.eliminate_dead_code()


class FuseNeighbours(InductorPass):  # type: ignore[misc]
    """Takes the norm before each product into it, and lets Ingot's kernels start under each other."""

    def __init__(self, config: Any) -> None:
        layers = config.compilation_config.static_forward_context.values()
        self.own_experts = all(starts_with_ingot(each) for each in layers if isinstance(each, MoERunner))

    def __call__(self, graph: fx.Graph) -> None:
        for product in _calls(graph, _OPS.linear.default):
            self._take_norm(graph, product)
        stable_topological_sort(graph)
        # A kernel of another's may read before it waits. Nothing reads the sum before the next norm.
        own = _OPS.linear.default, _OPS.norm_linear.default
        waiting = (*own, EXPERTS, _OPS.moe_forward.default) if self.own_experts else own
        for node in _calls(graph, *own, EXPERTS):
            ignored = 1 if node.target is _OPS.norm_linear.default else None
            if all(_op(reader) in waiting for reader in _readers(node, ignored)):
                if _op(node) in own:
                    node.update_arg(len(node.args) - 1, True)
                elif node.target is not EXPERTS:
                    node.update_arg(0, _OPS.moe_forward.default)

    @staticmethod
    def _take_norm(graph: fx.Graph, product: Any) -> None:
        x = product.args[0]
        if x.target is not operator.getitem or x.args[1] != 0:
            return
        norm = x.args[0]
        if norm.target is not torch.ops.vllm_ir.fused_add_rms_norm.default or norm.kwargs:
            return
        *tensors, eps, variance_size = (*norm.args, None)[:5]
        if variance_size is not None or any(
            each is None or each.meta["val"].dtype != x.meta["val"].dtype for each in tensors
        ):
            return
        if not all(each.is_contiguous() for each in norm.meta["val"]):
            return
        with graph.inserting_before(norm):
            values = *norm.meta["val"], product.meta["val"]
            fused = _call(graph, _OPS.norm_linear.default, (*tensors, eps, *product.args[1:]), values)
            result = _call(graph, operator.getitem, (fused, 2), values[2])
        for old, new in ((product, result), (norm, fused)):
            old.replace_all_uses_with(new)
            graph.erase_node(old)


class PassManager(PostGradPassManager):  # type: ignore[misc]
    def configure(self, config: Any) -> None:
        """vLLM's fusions, which lie between the two, see no marker, and have the first claim to a norm."""
        self.add(ChooseKernels())
        super().configure(config)
        self.add(FuseNeighbours(config))
