"""Mixture-of-experts layers. See docs/moe.md."""

from ._block import moe_block
from ._checkpoint import from_checkpoint
from ._experts import Experts, Matrices, from_tensors
from ._layer import Dispatched, combine, dispatch, moe_layer, workspace_bytes
from ._residual import moe_block_from_residual
from ._router import Router, route

__all__ = [
    "Dispatched",
    "Experts",
    "Matrices",
    "Router",
    "combine",
    "dispatch",
    "from_checkpoint",
    "from_tensors",
    "moe_block",
    "moe_block_from_residual",
    "moe_layer",
    "route",
    "workspace_bytes",
]
