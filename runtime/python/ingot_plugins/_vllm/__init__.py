"""The plug-in for vLLM. Each part is a module with `install(release)` and `verdicts(model, model_config)`."""

import functools
import importlib
from typing import Any

import ingot_kernels
from vllm import envs
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.model_loader import utils
from vllm.v1.worker.gpu_worker import Worker

from .. import SWITCH, _choice, _serving, switch_words
from .._hooks import wrap

_verdicts: set[_choice.Verdict] = set()


def install(parts: set[str], release: str) -> None:
    # vLLM keys its compiled graphs by these. One that was traced with other kernels must not be used again.
    envs.environment_variables[SWITCH] = lambda: (
        f"{sorted(switch_words())} {ingot_kernels.__version__} {sorted(map(str, _verdicts))}"
    )
    modules = [importlib.import_module(f".{part}", __name__) for part in sorted(parts)]
    for module in modules:
        module.install(release)
    wrap(utils, "process_weights_after_loading", functools.partial(_start, modules))
    wrap(Worker, "execute_model", _serving.step)


def _start(modules: list[Any], stock: Any, model: Any, model_config: Any, target_device: Any) -> None:
    stock(model, model_config, target_device)
    verdicts = [verdict for module in modules for verdict in module.verdicts(model, model_config)]
    _verdicts.update(verdicts)
    _choice.start(verdicts, quiet=get_tensor_model_parallel_rank() > 0)
