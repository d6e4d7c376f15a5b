"""vLLM's samplers. Penalties, the temperature and min-p stay vLLM's; Ingot applies top-k and top-p, and draws."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.worker.gpu.sample.sampler import Sampler

from .._choice import Verdict, first_reason, why_not_gpu, why_not_sampling
from .._hooks import wrap
from .._serving import draw

# vLLM's own bound.
_GREEDY_BELOW = 1e-5
# vLLM takes this much off a generator's offset to undo the draw of an unfinished prompt.
_OFFSET_PER_DRAW = 4


def install(release: str) -> None:
    if release == "0.26":
        from vllm.v1.sample.sampler import Sampler as V1Sampler

        wrap(V1Sampler, "sample", _sample_v1)
        wrap(Sampler, "sample", _sample_v2)
    else:
        wrap(Sampler, "_sample_random", _sample_processed)


def verdicts(_: torch.nn.Module, model_config: Any) -> Iterator[Verdict]:
    if model_config.runner_type == "generate":
        yield "sampling", _why_not(model_config, model_config.get_vocab_size())


def _why_not(settings: Any, vocabulary: int) -> str | None:
    """`settings` is the model's configuration, or a sampler, which has copied them. So no batch changes the choice."""
    return (
        why_not_gpu()
        or why_not_sampling(vocabulary)
        or first_reason(
            (settings.logprobs_mode.startswith("processed"), "--logprobs-mode asks for the filtered logits"),
            (getattr(settings, "return_sampling_mask", False), "the sampling mask is asked for"),
            (settings.use_fp64_gumbel, "FP64 noise is asked for"),
        )
    )


def _serves(sampler: Any, logits: Tensor) -> bool:
    if "ingot_serves" not in vars(sampler):
        sampler.ingot_serves = _why_not(sampler, logits.shape[1]) is None
    return bool(sampler.ingot_serves)


def _random_state(logits: Tensor, generators: dict[int, torch.Generator]) -> dict[str, Tensor]:
    """Seeded requests' rows take their generators' state, and the others a fresh one."""
    if not generators:
        return {}
    columns = []
    for row, generator in generators.items():
        seed, offset = generator.initial_seed(), generator.get_offset()
        generator.set_offset(offset + _OFFSET_PER_DRAW)
        columns.append((row, seed - 2**64 * (seed >= 2**63), offset // _OFFSET_PER_DRAW))
    seeded = async_tensor_h2d(columns, logits.device, torch.int64).T
    state = logits.new_empty((2, len(logits)), dtype=torch.int64).random_()
    state.index_copy_(1, seeded[0], seeded[1:])
    return {"seed": state[0], "offset": state[1]}


def _sample_v1(stock: Any, sampler: Any, logits: Tensor, batch: Any, logprobs_mode_override: str | None = None) -> Any:
    """The first model runner's, which 0.26 uses for most MoE models."""
    if not _serves(sampler, logits) or logprobs_mode_override:
        return stock(sampler, logits, batch, logprobs_mode_override)
    if batch.all_greedy:
        return draw(logits, temperature=0.0, top_k=None, top_p=None, seed=0, offset=0), None
    logits = sampler.apply_temperature(logits, batch.temperature, batch.all_random)
    for processor in batch.logitsprocs.argmax_invariant:
        logits = processor.apply(logits)
    temperature = 1.0 if batch.all_random else (batch.temperature >= _GREEDY_BELOW).float()
    state = _random_state(logits, batch.generators)
    return draw(logits, temperature=temperature, top_k=batch.top_k, top_p=batch.top_p, **state), None


def _draw_v2(sampler: Any, logits: Tensor, slots: Tensor, host_slots: Any, positions: Tensor, k: Any, p: Any) -> Any:
    """The second model runner gives each request a seed, and draws by its position."""
    states = sampler.sampling_states
    temperature = states.temperature.gpu[slots].sign() if states.any_greedy(host_slots) else 1.0
    seeds = states.seeds.gpu[slots]
    return draw(logits, temperature=temperature, top_k=k, top_p=p, seed=seeds, offset=positions), logits


def _sample_v2(stock: Any, sampler: Any, logits: Tensor, *batch: Any, **options: Any) -> Any:
    if not _serves(sampler, logits):
        return stock(sampler, logits, *batch, **options)
    logits = sampler.apply_sampling_params(logits, *batch, skip_top_k_top_p=True)
    return _draw_v2(sampler, logits, *batch[:3], *sampler.sampling_states.get_top_k_top_p(*batch[:2]))


def _sample_processed(stock: Any, sampler: Any, logits: Tensor, *batch: Any) -> Any:
    return _draw_v2(sampler, logits, *batch[:5]) if _serves(sampler, logits) else stock(sampler, logits, *batch)
