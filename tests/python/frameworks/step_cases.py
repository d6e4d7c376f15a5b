"""What the tests of the sampling step share in both servers."""

import ingot_kernels
import pytest
import torch
from ingot_kernels.sampling import _calls


@pytest.fixture
def steps(request, monkeypatch):
    """The arguments of each `sample_step`. The emulator runs kernels at `check`, so each call has one."""
    device = "cuda" if "on_gpu" in request.module.__name__ else "cpu"
    if device == "cpu":
        request.getfixturevalue("emulator")
    calls, run = [], _calls._run_eagerly

    def at_once(call, arguments, *options):
        run(call, arguments, *options)
        ingot_kernels.check()
        if call is _calls.STEP[0]:
            calls.append(dict(zip(call.names, arguments, strict=True)))

    monkeypatch.setattr(_calls, "_run_eagerly", at_once)
    torch.manual_seed(0)
    with torch.device(device):
        yield calls


def follows(tokens, probabilities):
    """Whether Pearson's statistic is within four deviations of its mean. An impossible token makes it infinite."""
    counts, expected = torch.bincount(tokens, minlength=len(probabilities)), probabilities * len(tokens)
    freedom = (expected > 0).sum() - 1
    return bool(
        ((counts - expected) ** 2 / expected).nan_to_num(0, torch.inf).sum() < freedom + 4 * (2 * freedom) ** 0.5
    )
