"""Ingot inside vLLM, SGLang and transformers. See docs/frameworks.md.

The servers import this in every process, and only log an import that fails. So it stands apart from `ingot_kernels`,
and imports only the standard library until the switch is on.
"""

import os
import traceback

from ._hooks import require_release

SWITCH = "INGOT_SERVE"
# The all-reduce has not run across GPUs, so it must be named.
_ALL = ("moe", "linear", "rope", "sampling", "step", "fp4")
_WORDS = ("all", *_ALL, "allreduce")


def switch_words() -> set[str]:
    return {word.strip() for word in os.environ.get(SWITCH, "").split(",")} - {""}


def _requested_parts() -> set[str]:
    words = switch_words()
    if unknown := words - set(_WORDS):
        raise ValueError(f"{SWITCH} must be a list of {', '.join(_WORDS)}, but it has {min(unknown)!r}")
    return words - {"all"} | set(_ALL) if "all" in words else words


def load_into_vllm() -> None:
    """The entry point in `vllm.general_plugins`."""
    if parts := _requested_parts():
        release = require_release("vllm", "0.26", "0.36")
        from . import _vllm

        _vllm.install(parts, release)


def load_into_sglang() -> None:
    """The entry point in `sglang.srt.plugins`."""
    try:
        if parts := _requested_parts():
            require_release("sglang", "1.0")
            from . import _sglang

            _sglang.install(parts)
    except Exception as error:
        # SGLang would log any other exception, and serve without Ingot.
        raise SystemExit(f"{traceback.format_exc()}{SWITCH} is set, but Ingot's plug-in cannot load") from error
