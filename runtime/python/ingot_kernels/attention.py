"""What lies next to a server's attention kernel. See docs/attention.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _arguments
from ._call import Call
from ._errors import refusal

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["qk_norm_rope"]

_ROPE = Call("qk_norm_rope")


def qk_norm_rope(
    qkv: Tensor,
    positions: Tensor,
    cos_sin: Tensor,
    *,
    q_heads: int,
    kv_heads: int,
    head_size: int,
    q_gamma: Tensor | None = None,
    k_gamma: Tensor | None = None,
    eps: float = 1e-6,
    weight_bias: float = 0.0,
    interleaved: bool = False,
    slots: Tensor | None = None,
    key_cache: Tensor | None = None,
    value_cache: Tensor | None = None,
    pdl: bool | None = False,
    max_sms: int = 0,
) -> None:
    """Normalises and rotates the query and the key in place, and caches the key and the value, in one kernel.

    Args:
        qkv: [tokens, (q_heads + 2 * kv_heads) * head_size], in bfloat16 or float16.
        cos_sin: [positions, rotary size]: the cosines, and then the sines.
        interleaved: Neighbours are rotated together (GPT-J), not the two halves (GPT-NeoX).
        slots: int64. Where each of the first tokens goes in the caches, or -1.
        key_cache: [slots, kv_heads, head_size], like `value_cache`.
    """
    if slots is None and (key_cache is not None or value_cache is not None):
        raise refusal("slots", "must be given with a cache")
    operands = qkv, positions, cos_sin, q_gamma, k_gamma, slots, key_cache, value_cache
    numbers = q_heads, kv_heads, head_size, interleaved, eps, weight_bias
    _ROPE.run(_arguments.qk_norm_rope(*operands, *numbers, pdl=pdl, max_sms=max_sms))
