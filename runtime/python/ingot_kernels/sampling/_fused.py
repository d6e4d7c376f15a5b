"""From logits to tokens in one kernel, with all that the runtime offers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _arguments
from .._call import Prepared
from .._errors import refusal
from .._torch import is_compiling, torch
from ._calls import SAMPLE, Order, check_own_random_state, draw, new_outputs
from ._generator import reserve

if TYPE_CHECKING:
    from torch import Generator, Tensor

    from ._calls import Options, Outputs, Settings, Word


def _results(out: Tensor, valid: Tensor | None, logprobs: Tensor | None) -> Tensor | tuple[Tensor, ...]:
    if logprobs is None:
        return out if valid is None else (out, valid)
    return (out, logprobs) if valid is None else (out, logprobs, valid)


def sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    filter_apply_order: Order = "top_k_first",
    indices: Tensor | None = None,
    generator: Generator | None = None,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    advance_offsets: bool = False,
    return_logprobs: bool = False,
    return_valid: bool = False,
    out: Tensor | None = None,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> Any:
    """Draws a token from each row, on the current stream. docs/sampling.md has the exact rules.

    Each of the four settings is a number, or a tensor with one for each row of `logits`. A bad index, setting or row
    on the device gives a token of -1, and `ingot_kernels.check()` names the cause.

    Args:
        logits: float32, bfloat16 or float16 [rows, vocabulary]. Rows may be strided.
        temperature: 0 is greedy.
        top_k: 0 or less keeps all, and 1 is greedy.
        top_p: A share of what top-k kept, or of the whole row if `filter_apply_order` is "joint".
        min_p: A share of the greatest probability.
        indices: int32 or int64 [batch]: the row that each token is drawn from. Without it, the batch is the rows.
        generator: Gives the seed and the offset if they are None; by default the device's own does.
        seed: A whole number, or int64 or uint64 [1] or [batch]. With one for each token, a token does not depend on
            its place in the batch.
        offset: The same. A seed and an offset give the same draw each time.
        advance_offsets: Adds 1 to `offset`, which must be [batch], so that a graph's replays draw afresh.
        return_logprobs: Also returns float32 [batch]: each token's, after the temperature and before the filters.
        return_valid: Also returns bool [batch]: false for bad data. A token then stands in for the -1.
        out: int32 or int64 [batch], in the type of `indices`. If it is not given it has that type, or int32.
        pdl: Programmatic dependent launch.
        max_sms: Leaves the other SMs to other work; 0 takes all.
        program: Runs this program instead of the table's choice.

    Returns:
        The tokens; or a tuple of them and then, if asked for, the log-probabilities and the validity.
    """
    outputs = new_outputs(logits, True, indices, out, return_valid, return_logprobs)
    check_own_random_state(generator, seed, offset, advance_offsets)
    settings, options = (temperature, top_k, top_p, min_p), (pdl, max_sms, program)
    state = generator, seed, offset, advance_offsets
    draw(logits, True, settings, filter_apply_order, indices, outputs, *state, options=options)
    return _results(*outputs)


class PreparedSample(Prepared):
    """It keeps the tensors that it was prepared with, and each launch reads what they then hold."""

    def __init__(
        self,
        logits: Tensor,
        arguments: tuple[Settings, Order, Tensor | None],
        outputs: Outputs,
        state: tuple[Generator | None, Word, Word, bool],
        options: Options,
    ) -> None:
        settings, order, indices = self._filters = arguments
        self._logits = logits
        self.out, self._valid, self._logprobs = outputs
        self._generator, self._seed, self._offset, self._advance = state
        temperature, top_k, top_p, min_p = settings
        pdl, max_sms, program = options
        prepared = _arguments.sample(
            logits,
            self.out,
            indices,
            self._valid,
            self._logprobs,
            scores="logits",
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            filter_apply_order=order,
            seed=self._seed,
            offset=self._offset,
            advance_offsets=self._advance,
            pdl=pdl,
            max_sms=max_sms,
            program=program,
        )
        super().__init__(SAMPLE[0], prepared)
        self._options = (pdl, max_sms, self.program)

    def launch(
        self,
        logits: Tensor | None = None,
        out: Tensor | None = None,
        *,
        seed: int | None = None,
        offset: int | None = None,
    ) -> Any:
        """What is given here replaces what was prepared, for this launch only. Shapes and strides must match.

        `seed` and `offset` can replace numbers, but not tensors or a generator. It returns what `sample` does.
        """
        if seed is not None and (self._seed is None or isinstance(self._seed, torch.Tensor)):
            raise refusal("seed", "can replace only a number that the call was prepared with")
        if offset is not None and (self._offset is None or isinstance(self._offset, torch.Tensor)):
            raise refusal("offset", "can replace only a number that the call was prepared with")
        logits = self._logits if logits is None else logits
        outputs = self.out if out is None else out, self._valid, self._logprobs
        if is_compiling():
            words = self._seed if seed is None else seed, self._offset if offset is None else offset
            self._draw_unprepared(logits, outputs, *words)
        elif self._seed is not None:
            self._native.launch(self._arguments, _arguments.sample_replacements(logits, out, None, None, seed, offset))
        else:
            reserved = reserve(self._logits, self._generator)
            if isinstance(reserved[0], int):
                replacements = _arguments.sample_replacements(logits, out, seed=reserved[0], offset=reserved[1])
                self._native.launch(self._arguments, replacements)
            else:
                self._draw_unprepared(logits, outputs, *reserved)
        return _results(*outputs)

    __call__ = launch

    def _draw_unprepared(self, logits: Tensor, outputs: Outputs, seed: Word, offset: Word) -> None:
        state = self._generator, seed, offset, self._advance
        settings, order, indices = self._filters
        draw(logits, True, settings, order, indices, outputs, *state, options=self._options)


def prepare_sample(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    filter_apply_order: Order = "top_k_first",
    indices: Tensor | None = None,
    generator: Generator | None = None,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    advance_offsets: bool = False,
    return_logprobs: bool = False,
    return_valid: bool = False,
    out: Tensor | None = None,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> PreparedSample:
    """Checks and routes a `sample`, and loads its program, but launches nothing.

    A converted copy would miss later changes, so tensors of settings must be contiguous float32, or int32 for `top_k`.
    """
    outputs = new_outputs(logits, True, indices, out, return_valid, return_logprobs)
    check_own_random_state(generator, seed, offset, advance_offsets)
    arguments = (temperature, top_k, top_p, min_p), filter_apply_order, indices
    return PreparedSample(
        logits, arguments, outputs, (generator, seed, offset, advance_offsets), (pdl, max_sms, program)
    )
