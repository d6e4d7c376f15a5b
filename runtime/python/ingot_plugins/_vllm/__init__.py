"""The plug-in for vLLM. Each part is a module with `install(release)` and `verdicts(model, model_config)`."""

import functools
import importlib
from typing import Any

import ingot_kernels

from .. import SWITCH, _choice
from .._hooks import require_release, wrap
from .._serving import log_invalid_data


def install(parts: set[str]) -> None:
    release = require_release("vllm", "0.26", "0.36")
    from vllm import envs
    from vllm.model_executor.model_loader import utils
    from vllm.v1.worker.gpu_worker import Worker

    # vLLM keys its compiled graphs by these. One that was traced with other kernels must not be used again.
    envs.environment_variables[SWITCH] = lambda: f"{sorted(parts)} {ingot_kernels.__version__}"
    modules = [importlib.import_module(f".{part}", __name__) for part in sorted(parts)]
    for module in modules:
        module.install(release)
    wrap(utils, "process_weights_after_loading", functools.partial(_start, modules))
    wrap(Worker, "execute_model", _step)


def _start(modules: list[Any], stock: Any, model: Any, model_config: Any, target_device: Any) -> None:
    from vllm.distributed import get_tensor_model_parallel_rank

    stock(model, model_config, target_device)
    verdicts = [verdict for module in modules for verdict in module.verdicts(model, model_config)]
    _choice.start(verdicts, target_device, quiet=get_tensor_model_parallel_rank() > 0)


def _step(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    log_invalid_data()
    return stock(*arguments, **keywords)
