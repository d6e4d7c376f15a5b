"""What each sampling call hands to its kernel, and what it refuses."""

import ctypes
import inspect
from ctypes import c_bool, c_float, c_int32, c_uint32, c_uint64, c_void_p

import pytest
import torch
from fake_gpu import OnGpu0, OnGpu1, empty, stream_of
from ingot_kernels import ArgumentError
from ingot_kernels import sampling as s
from torch._dynamo.testing import CompileCounterWithBackend

BF16, FP16, FP32, INT32, INT64 = torch.bfloat16, torch.float16, torch.float32, torch.int32, torch.int64
ELEMENTS = [BF16, FP16, FP32]
TOKEN, PROBABILITIES, MASKED_LOGITS = range(3)
FIXED = {"seed": 1, "offset": 2}


class Real(ctypes.Structure):
    _fields_ = [("per_row", c_void_p), ("shared", c_float)]


class Count(ctypes.Structure):
    _fields_ = [("per_row", c_void_p), ("shared", c_int32)]


class Word(ctypes.Structure):
    _fields_ = [("words", c_void_p), ("value", c_uint64), ("stride", c_uint32)]


def fields(kind, names):
    return [(name, kind) for name in names.split()]


class Params(ctypes.Structure):
    _fields_ = [
        ("input", c_void_p),
        ("input_row_bytes", c_uint64),
        *fields(c_uint32, "input_type input_rows vocabulary outputs result"),
        ("valid", c_void_p),
        ("temperature", Real),
        ("top_k", Count),
        *fields(Real, "top_p min_p"),
        *fields(c_bool, "joint wide_ids settings_per_token tolerate_spoilt_rows"),
        *fields(c_void_p, "indices tokens log_probabilities"),
        *fields(Word, "seed offset"),
        *fields(c_void_p, "advanced_offsets output"),
        ("output_row_bytes", c_uint64),
        ("output_type", c_uint32),
        ("draft_rows", c_void_p),
        ("draft_row_bytes", c_uint64),
        ("draft_tokens", c_void_p),
        ("drafts", c_uint32),
        *fields(c_void_p, "emitted accepted"),
    ]

    @property
    def settings(self):
        return self.temperature.shared, self.top_k.shared, self.top_p.shared, self.min_p.shared


def params(fake):
    return Params.from_buffer_copy(fake.last, type(fake.last).gemm.offset)


def addresses(*tensors):
    return [each.data_ptr() for each in tensors]


def rows(**options):
    return empty(4, 100, **options)


def chain(batch=4, drafts=2, **replaced):
    tensors = {
        "draft_probs": empty(batch, drafts, 100),
        "draft_token_ids": empty(batch, drafts, dtype=INT32),
        "target_probs": empty(batch, drafts + 1, 100),
    }
    return s.chain_speculative_sampling(**{**tensors, **replaced})


class WithGenerators(OnGpu0):
    """Claims to be on a GPU to Python too, which asks before it takes a generator."""

    is_cuda = True

    def get_device(self):
        return 0


class FakeGenerator(torch.Generator):
    device = torch.device("cuda")
    offset = 40

    def get_offset(self):
        return self.offset

    def set_offset(self, offset):
        self.offset = offset


@pytest.fixture
def default_generator(monkeypatch):
    generator = FakeGenerator()
    generator.manual_seed(2**64 - 3)
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return generator


DRAW = "deterministic=True generator=None check_nan=False seed=None offset=None"
INVARIANT = "batch_invariant=False"
LOGPROB = f"{INVARIANT} temperature=None return_logprob=False"
ORDER = "filter_apply_order=top_k_first"


@pytest.mark.parametrize(
    ("names", "parameters"),
    [
        ("softmax", "logits temperature=None enable_pdl=None batch_invariant=False out_dtype=None out=None"),
        ("sampling_from_logits", f"logits indices=None {DRAW} {LOGPROB} out=None logprob_out=None"),
        ("sampling_from_probs", f"probs indices=None {DRAW} return_valid=False {INVARIANT} out=None"),
        ("top_k_sampling_from_probs", f"probs top_k indices=None {DRAW} return_valid=False {INVARIANT} out=None"),
        ("top_p_sampling_from_probs", f"probs top_p indices=None {DRAW} return_valid=False {INVARIANT} out=None"),
        ("min_p_sampling_from_probs", f"probs min_p indices=None {DRAW} return_valid=False {INVARIANT} out=None"),
        (
            "top_k_top_p_sampling_from_logits",
            f"logits top_k top_p indices=None {ORDER} {DRAW} top_k_max=None {LOGPROB} return_kept_logprob=False "
            "out=None logprob_out=None kept_logprob_out=None",
        ),
        (
            "top_k_top_p_sampling_from_probs",
            f"probs top_k top_p indices=None {ORDER} {DRAW} return_valid=False top_k_max=None {INVARIANT} out=None",
        ),
        ("top_p_renorm_probs top_p_renorm_prob", "probs top_p is_deterministic=False"),
        ("top_k_renorm_probs top_k_renorm_prob", "probs top_k is_deterministic=False"),
        ("top_k_mask_logits", "logits top_k"),
        (
            "chain_speculative_sampling",
            "draft_probs draft_token_ids target_probs maybe_output_accepted_token_num=None "
            "maybe_output_emitted_draft_token_num=None deterministic=True generator=None seed=None offset=None "
            "advance_offsets=False",
        ),
    ],
)
def test_the_signatures_are_flashinfers(names, parameters):
    for name in names.split():
        found = inspect.signature(getattr(s, name)).parameters.values()
        assert [p.name if p.default is p.empty else f"{p.name}={p.default}" for p in found] == parameters.split()


def test_everything_reaches_the_fused_launch(fake):
    logits = empty(4, 128, dtype=BF16, on=OnGpu1)[:, :100]
    temperature, min_p = empty(4, on=OnGpu1), empty(4, on=OnGpu1)
    indices, seed, offset, out = (empty(7, dtype=INT64, on=OnGpu1) for _ in range(4))
    tokens, logprobs, valid = s.sample(
        logits,
        temperature=temperature,
        top_k=5,
        top_p=0.5,
        min_p=min_p,
        filter_apply_order="joint",
        indices=indices,
        seed=seed.view(torch.uint64),
        offset=offset,
        advance_offsets=True,
        return_logprobs=True,
        return_valid=True,
        out=out,
        pdl=True,
        max_sms=8,
        program="logits_eight_long",
    )
    launch, p = fake.last, params(fake)
    assert (launch.device, launch.stream, launch.pdl, launch.blocks) == (1, stream_of(1), True, 8)
    assert tokens is out
    assert (logprobs.dtype, logprobs.shape, valid.dtype, valid.shape) == (FP32, (7,), torch.bool, (7,))
    assert (p.input_row_bytes, p.input_type, p.input_rows, p.vocabulary, p.outputs) == (256, 0, 4, 100, 7)
    assert [p.input, p.indices, p.tokens, p.log_probabilities, p.valid] == addresses(
        logits, indices, out, logprobs, valid
    )
    assert [p.temperature.per_row, p.min_p.per_row] == addresses(temperature, min_p)
    assert [p.seed.words, p.offset.words, p.advanced_offsets] == addresses(seed, offset, offset)
    assert (p.settings_per_token, p.tolerate_spoilt_rows) == (False, False)
    assert (p.top_k.shared, p.top_p.shared, p.joint, p.wide_ids, p.seed.stride) == (5, 0.5, True, True, 1)


@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize(
    ("call", "arguments", "settings", "joint"),
    [
        (s.sampling_from_logits, (), (1, 0, 1, 0), False),
        (s.sampling_from_probs, (), (1, 0, 1, 0), False),
        (s.top_k_sampling_from_probs, (7,), (1, 7, 1, 0), False),
        (s.top_k_sampling_from_probs, (2**32 + 1,), (1, 2**31 - 1, 1, 0), False),
        (s.top_p_sampling_from_probs, (0.5,), (1, 0, 0.5, 0), False),
        (s.min_p_sampling_from_probs, (0.25,), (1, 0, 1, 0.25), False),
        (s.top_k_top_p_sampling_from_probs, (7, 0.5), (1, 7, 0.5, 0), False),
        (s.top_k_top_p_sampling_from_probs, (7, 0.5, None, "joint"), (1, 7, 0.5, 0), True),
        (s.top_k_top_p_sampling_from_logits, (7, 0.5, None, "joint"), (1, 7, 0.5, 0), True),
    ],
)
def test_each_sampler_is_one_launch_on_the_rows_as_they_are(fake, call, arguments, settings, joint, dtype):
    x, before = rows(dtype=dtype), fake.launches
    tokens = call(x, *arguments, seed=-1, offset=2**63)
    p = params(fake)
    assert (fake.launches, tokens.dtype, tokens.shape) == (before + 1, INT32, (4,))
    assert call.__name__.split("_")[-1].encode() in fake.last.kernel
    assert ([p.input, p.tokens], ELEMENTS[p.input_type], p.result) == (addresses(x, tokens), dtype, TOKEN)
    assert (p.settings, p.joint, p.seed.value, p.offset.value) == (settings, joint, 2**64 - 1, 2**63)


@pytest.mark.parametrize(
    ("call", "settings", "result", "dtype", "pdl"),
    [
        (s.softmax, (1, 0, 1, 0), PROBABILITIES, FP32, True),
        (lambda x: s.softmax(x, 0.5, False), (0.5, 0, 1, 0), PROBABILITIES, FP32, False),
        (lambda x: s.top_p_renorm_probs(x, 0.5), (1, 0, 0.5, 0), PROBABILITIES, FP32, False),
        (lambda x: s.top_k_renorm_probs(x, 3), (1, 3, 1, 0), PROBABILITIES, FP16, False),
        (lambda x: s.top_k_mask_logits(x, 3), (1, 3, 1, 0), MASKED_LOGITS, FP16, False),
    ],
)
def test_the_filters_write_dense_rows_in_flashinfers_types(fake, call, settings, result, dtype, pdl):
    x = empty(4, 128, dtype=FP16)[:, :101]
    out = call(x)
    p = params(fake)
    assert (out.dtype, out.shape, ELEMENTS[p.output_type], fake.last.pdl) == (dtype, (4, 101), dtype, pdl)
    assert ([p.input, p.output], p.input_row_bytes, p.output_row_bytes) == (
        addresses(x, out),
        256,
        101 * dtype.itemsize,
    )
    assert (p.settings, p.result) == (settings, result)


@pytest.mark.parametrize(
    ("enable_pdl", "order"), [(None, (True, False)), (True, (True, True)), (False, (False, False))]
)
def test_softmax_releases_the_next_kernel_early_only_on_request(fake, enable_pdl, order):
    s.softmax(rows(), enable_pdl=enable_pdl)
    assert (fake.last.pdl, fake.last.release_early) == order


@pytest.mark.parametrize(
    ("call", "per_token"),
    [
        (s.top_k_sampling_from_probs, True),
        (s.min_p_sampling_from_probs, True),
        (s.top_p_sampling_from_probs, False),
        (lambda x, top_k, *more: s.top_k_top_p_sampling_from_probs(x, top_k, 0.5, *more), False),
        (lambda x, top_k, *more: s.top_k_top_p_sampling_from_logits(x, top_k, 0.5, *more, "joint"), False),
    ],
)
def test_settings_follow_the_indices_where_flashinfers_do(fake, call, per_token):
    for batch, length in ((4, 4), (2, 4), (7, 7 if per_token else 4)):
        call(rows(), empty(length, dtype=INT32), empty(batch, dtype=INT32))
        assert (params(fake).settings_per_token, params(fake).tolerate_spoilt_rows) == (per_token, True)
    with pytest.raises(ArgumentError, match=r"\[batch\]" if per_token else r"\[rows\]"):
        call(rows(), empty(4 if per_token else 7, dtype=INT32), empty(7, dtype=INT32))


@pytest.mark.parametrize("dtype", [INT32, INT64])
def test_indices_give_the_length_and_the_type(fake, dtype):
    tokens, valid = s.sampling_from_probs(rows(), empty(18, dtype=dtype)[::2], return_valid=True, **FIXED)
    p = params(fake)
    assert (tokens.dtype, tokens.shape, valid.shape) == (dtype, (9,), (9,))
    assert (p.outputs, p.wide_ids, p.valid) == (9, dtype is INT64, valid.data_ptr())


@pytest.mark.parametrize(("batch", "length", "stride"), [(4, 1, 0), (4, 4, 1), (1, 1, 1)])
def test_words_are_shared_or_each_tokens_own(fake, batch, length, stride):
    words = empty(length, dtype=INT64)
    s.sample(empty(batch, 100), seed=9, offset=words, advance_offsets=bool(stride))
    p = params(fake)
    assert (p.seed.value, p.offset.words, p.offset.stride) == (9, words.data_ptr(), stride)


def test_a_generator_gives_each_call_one_block_of_its_stream(fake, default_generator):
    x, own = rows(on=WithGenerators), FakeGenerator()
    own.manual_seed(5)
    prepared = s.prepare_sample(x)
    calls = [
        lambda: s.sample(x),
        lambda: s.sampling_from_probs(x),
        lambda: chain(draft_probs=empty(4, 2, 100, on=WithGenerators)),
        prepared.launch,
    ]
    for block, call in enumerate(calls, 10):
        call()
        assert (params(fake).seed.value, params(fake).offset.value) == (2**64 - 3, block)
    s.sampling_from_logits(x, generator=own)
    assert (params(fake).seed.value, params(fake).offset.value) == (5, 10)
    s.sampling_from_logits(x, generator=own, **FIXED)
    assert (default_generator.offset, own.offset) == (56, 44)


def test_a_seed_alone_starts_at_offset_zero(fake, default_generator):
    for call in (
        lambda: s.sampling_from_probs(rows(on=WithGenerators), seed=1),
        lambda: chain(draft_probs=empty(4, 2, 100, on=WithGenerators), seed=1),
    ):
        call()
        assert (params(fake).seed.value, params(fake).offset.value, default_generator.offset) == (1, 0, 40)


def test_a_capture_takes_its_seed_from_device_memory_and_cannot_check_for_nan(fake, default_generator, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    x = rows(on=WithGenerators)
    for call in (lambda: s.sample(x), s.prepare_sample(x)):
        call()
        assert params(fake).seed.words is not None
    assert default_generator.offset == 40
    with pytest.raises(ArgumentError, match="'check_nan'"):
        s.sampling_from_probs(x, check_nan=True)


def test_a_chain_adds_to_the_counts_that_it_is_given(fake):
    draft, target = empty(4, 2, 128, dtype=BF16)[..., :100], empty(4, 3, 104, dtype=BF16)[..., :100]
    ids, counts = empty(4, 2, dtype=INT32), empty(4, dtype=INT32)
    tokens, accepted, emitted = s.chain_speculative_sampling(draft, ids, target, counts, **FIXED)
    p = params(fake)
    assert accepted is counts
    assert (tokens.shape, tokens.dtype, emitted.tolist()) == ((4, 3), INT32, [0] * 4)
    assert [p.draft_rows, p.draft_tokens, p.input] == addresses(draft, ids, target)
    assert [p.tokens, p.accepted, p.emitted] == addresses(tokens, accepted, emitted)
    assert (p.outputs, p.drafts, p.draft_row_bytes, p.input_row_bytes, p.offset.value) == (4, 2, 256, 208, 2)

    chain(drafts=1, draft_probs=empty(4, 5, 100)[:, :1], **FIXED)
    assert params(fake).draft_row_bytes == 2000
    chain(draft_probs=draft, draft_token_ids=empty(4, 2, dtype=INT64), **FIXED)
    assert ELEMENTS[params(fake).input_type] is FP32
    assert chain(drafts=0, **FIXED)[0].shape == (4, 1)
    offsets = empty(4, dtype=INT64)
    chain(seed=1, offset=offsets, advance_offsets=True)
    assert params(fake).advanced_offsets == offsets.data_ptr()


def test_a_prepared_call_replaces_things_for_one_launch(fake):
    logits, other, out, top_k = rows(), rows(), empty(4, dtype=INT32), empty(4, dtype=INT32)
    before = fake.launches
    prepared = s.prepare_sample(logits, top_k=top_k, return_valid=True, **FIXED)
    assert (fake.launches, prepared.program.split("_")[0]) == (before, "logits")
    assert prepared.launch(other, out, offset=8)[0] is out
    p = params(fake)
    assert ([p.input, p.tokens, p.top_k.per_row], p.seed.value, p.offset.value) == (addresses(other, out, top_k), 1, 8)
    tokens, valid = prepared()
    p = params(fake)
    assert ([p.input, p.tokens, p.valid], p.offset.value) == (addresses(logits, tokens, valid), 2)
    top_k.set_(empty(4, dtype=INT32))
    with pytest.raises(ArgumentError, match="'top_k' has been given other storage"):
        prepared()


def test_empty_batches_launch_nothing(fake):
    before, none, words = fake.launches, empty(0, 100), empty(0, dtype=INT64)
    assert s.sample(none, top_p=empty(0), seed=words, offset=words, advance_offsets=True).shape == (0,)
    assert s.sampling_from_probs(rows(), words, **FIXED).shape == (0,)
    assert s.prepare_sample(none, **FIXED).launch().shape == (0,)
    assert s.softmax(none).shape == (0, 100)
    assert chain(batch=0, **FIXED)[0].shape == (0, 3)
    assert fake.launches == before


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("logits", lambda: s.sample(None)),
        ("logits", lambda: s.sample(torch.zeros(4, 100))),
        ("logits", lambda: s.softmax(empty(100))),
        ("logits", lambda: s.softmax(empty(4, 0))),
        ("logits", lambda: s.sample(empty(1, 2**20 + 1))),
        ("logits", lambda: s.sample(empty(500).as_strided((4, 100), (50, 1)))),
        ("logits", lambda: s.sampling_from_logits(rows() + torch.nan, check_nan=True)),
        ("probs", lambda: s.top_p_sampling_from_probs(rows() + torch.nan, 0.5, check_nan=True)),
        ("probs", lambda: s.sampling_from_probs(rows(dtype=torch.float64))),
        ("probs", lambda: s.top_k_renorm_probs(rows(dtype=INT32), 1)),
        ("probs", lambda: s.top_p_renorm_probs(empty(100, 4).T, 0.5)),
        ("probs", lambda: s.sampling_from_probs(empty(1, 100).expand(4, 100))),
        ("probs", lambda: s.sampling_from_probs(empty(0, 100), empty(2, dtype=INT32))),
        ("temperature", lambda: s.softmax(rows(), -1.0)),
        ("temperature", lambda: s.sample(rows(), temperature=torch.ones(4))),
        ("temperature", lambda: s.softmax(rows(), -1e-60)),
        ("top_k", lambda: s.top_k_mask_logits(rows(), 2.5)),
        ("top_k", lambda: s.top_k_mask_logits(rows(), empty(4))),
        ("top_k", lambda: s.top_k_mask_logits(rows(), None)),
        ("top_k", lambda: s.sample(rows(), top_k=empty(4, dtype=torch.bool))),
        ("top_k", lambda: s.sample(rows(), top_k=empty(2, dtype=INT32), indices=empty(2, dtype=INT32))),
        ("top_k", lambda: s.prepare_sample(rows(), top_k=empty(4, dtype=INT64))),
        ("top_p", lambda: s.sample(rows(), top_p=torch.nan)),
        ("top_p", lambda: s.sample(rows(), top_p=empty(4, 1))),
        ("min_p", lambda: s.min_p_sampling_from_probs(rows(), empty(4, on=OnGpu1))),
        ("min_p", lambda: s.min_p_sampling_from_probs(rows(), "0.1")),
        ("filter_apply_order", lambda: s.top_k_top_p_sampling_from_probs(rows(), 1, 0.5, None, "top_p_first")),
        ("indices", lambda: s.sampling_from_probs(rows(), [0, 1])),
        ("indices", lambda: s.sampling_from_probs(rows(), empty(2))),
        ("out", lambda: s.sample(rows(), out=empty(3, dtype=INT32))),
        ("out", lambda: s.sample(rows(), out=empty(4))),
        ("out", lambda: s.sample(rows(), out=empty(2, dtype=INT32), indices=empty(2, dtype=INT64))),
        ("out", lambda: s.sample(x := rows(), out=x.view(INT32)[3, -4:])),
        ("out", lambda: s.sample(rows(), out=(ids := empty(4, dtype=INT32)), indices=ids)),
        ("out", lambda: s.prepare_sample(x := rows(), **FIXED).launch(out=x.view(INT32)[1, :4])),
        ("offset", lambda: s.sample(rows(), seed=(words := empty(4, dtype=INT64)), offset=words, advance_offsets=True)),
        ("seed", lambda: s.sample(rows(), offset=1)),
        ("seed", lambda: s.sampling_from_probs(rows(), offset=1)),
        ("seed", lambda: chain(offset=1)),
        ("advance_offsets", lambda: chain(advance_offsets=True)),
        ("advance_offsets", lambda: chain(seed=1, offset=empty(1, dtype=INT64), advance_offsets=True)),
        ("seed", lambda: s.sample(rows(), seed=2**64, offset=0)),
        ("seed", lambda: s.sample(rows(), seed=1.5, offset=0)),
        ("seed", lambda: s.sample(rows(), seed=empty(4, dtype=INT32), offset=0)),
        ("offset", lambda: s.sample(rows(), seed=1)),
        ("offset", lambda: s.sample(rows(), seed=1, offset=empty(3, dtype=INT64))),
        ("offset", lambda: s.sample(rows(), seed=1, offset=empty(8, dtype=INT64)[::2])),
        ("advance_offsets", lambda: s.sample(rows(), advance_offsets=True)),
        ("advance_offsets", lambda: s.sample(rows(), seed=1, offset=empty(1, dtype=INT64), advance_offsets=True)),
        ("generator", lambda: s.sample(rows(), generator=torch.Generator(), **FIXED)),
        ("generator", lambda: s.sample(rows(on=WithGenerators), generator=torch.Generator())),
        ("generator", lambda: s.sample(rows(on=WithGenerators), generator=7)),
        ("max_sms", lambda: s.sample(rows(), max_sms=-1)),
        ("program", lambda: s.sample(rows(), program="nothing")),
        ("logits", lambda: s.prepare_sample(rows(), **FIXED).launch(empty(5, 100))),
        ("out", lambda: s.prepare_sample(rows(), **FIXED).launch(out=empty(4, dtype=INT64))),
        ("seed", lambda: s.prepare_sample(rows()).launch(seed=1)),
        ("offset", lambda: s.prepare_sample(rows(), seed=1, offset=empty(4, dtype=INT64)).launch(offset=1)),
        ("draft_probs", lambda: chain(drafts=1025, batch=1)),
        ("draft_probs", lambda: chain(draft_probs=empty(4, 3, 100)[:, :2])),
        ("draft_token_ids", lambda: chain(draft_token_ids=empty(4, 3, dtype=INT32))),
        ("draft_token_ids", lambda: chain(draft_token_ids=empty(4, 2))),
        ("target_probs", lambda: chain(target_probs=empty(4, 2, 100))),
        ("maybe_output_accepted_token_num", lambda: chain(maybe_output_accepted_token_num=empty(4, dtype=INT64))),
        (
            "maybe_output_emitted_draft_token_num",
            lambda: chain(maybe_output_emitted_draft_token_num=empty(3, dtype=INT32)),
        ),
    ],
)
def test_a_bad_argument_is_refused_by_name(fake, argument, call):
    before = fake.launches
    with pytest.raises(ArgumentError, match=f"'{argument}'") as caught:
        call()
    assert (caught.value.argument, fake.launches) == (argument, before)


class Recorder:
    """Stands in for the extension, so that compiled graphs run on the CPU. Results are the numbers of their calls."""

    def __init__(self):
        self.calls = []

    def run(self, call, arguments):
        named = dict(zip(call.names, arguments, strict=True))
        out = named.pop("out" if "out" in named else "tokens")
        for array in [name for name in named if name.endswith(("_per_row", "_words"))]:
            if torch.is_tensor(given := named.pop(array)):
                named[array.removesuffix("_per_row").removesuffix("_words")] = given
        for extra in (named["valid"], named.get("logprobs")):
            if extra is not None:
                extra.fill_(1)
        self.calls.append(
            {name: (each.dtype, each.tolist()) if torch.is_tensor(each) else each for name, each in named.items()}
        )
        out.fill_(len(self.calls))
        if "target_probs" in named:
            named["maybe_output_accepted_token_num"].add_(2)
            named["maybe_output_emitted_draft_token_num"].add_(1)
        if named.get("advance_offsets"):
            named["offset"].add_(1)

    def values(self, call, names):
        return [self.calls[call][name] for name in names.split()]


@pytest.fixture
def recorder(monkeypatch):
    recorder = Recorder()
    blocks = iter(range(1000))
    monkeypatch.setattr(s._calls.Call, "run_eagerly", lambda call, arguments: recorder.run(call, arguments))
    monkeypatch.setattr(s._calls, "reserve", lambda rows, generator: (77, next(blocks)))
    torch.compiler.reset()
    return recorder


def test_settings_are_converted_to_what_the_kernel_reads(recorder):
    halves = torch.tensor([0.5, 0.25], dtype=BF16)
    s.sample(torch.zeros(2, 3), temperature=halves, top_k=torch.tensor([3, -1]), top_p=halves.double(), **FIXED)
    assert recorder.values(0, "temperature top_k top_p") == [
        (FP32, [0.5, 0.25]),
        (INT32, [3, -1]),
        (FP32, [0.5, 0.25]),
    ]


def test_no_cast_changes_a_values_meaning(recorder):
    most, least = 2**31 - 1, 2.0**-149
    wide = torch.tensor([2**32 + 1, 1 - 2**32, 7])
    temperature = torch.tensor([-1e-60, 1e-60, 0], dtype=torch.float64)
    s.sample(torch.zeros(3, 3), temperature=temperature, top_k=wide, **FIXED)
    assert recorder.values(-1, "temperature top_k") == [
        (FP32, [-least, least, 0]),
        (INT32, [most, -most - 1, 7]),
    ]
    s.top_k_renorm_probs(torch.zeros(3, 3), wide.view(torch.uint64))
    assert recorder.calls[-1]["top_k"] == (INT32, [most, most, 7])
    s.chain_speculative_sampling(torch.zeros(1, 3, 9), wide[None], torch.zeros(1, 4, 9), **FIXED)
    assert recorder.calls[-1]["draft_token_ids"] == (INT32, [[most, -most - 1, 7]])


def test_compiled_calls_reach_the_extension_as_eager_ones_do(fake, recorder):
    prepared = s.prepare_sample(empty(2, 3), top_k=2, **FIXED)

    def calls(x, top_k, offsets):
        probs = s.softmax(s.top_k_mask_logits(x, top_k), 0.5)
        ids = s.top_k_top_p_sampling_from_probs(probs, top_k, 0.5, check_nan=True, seed=2**63 - 1, offset=offsets)
        stack = probs[:, None]
        return (
            *s.chain_speculative_sampling(stack, ids[:, None], stack.repeat(1, 2, 1), **FIXED),
            *s.chain_speculative_sampling(
                stack, ids[:, None], stack.repeat(1, 2, 1), seed=3, offset=offsets, advance_offsets=True
            ),
            s.top_k_sampling_from_probs(probs, top_k, ids[:1], seed=4),
            *s.sample(x, min_p=0.25, seed=3, offset=offsets, advance_offsets=True, return_logprobs=True, pdl=True),
            offsets,
        )

    seen = []
    for run in (calls, torch.compile(calls, fullgraph=True, backend="aot_eager")):
        results = run(torch.zeros(2, 3), torch.tensor([1, 2]), torch.tensor([5, 6]))
        seen.append(([each.tolist() for each in results], recorder.calls))
        recorder.calls = []
    assert seen[0] == seen[1]
    assert seen[0][0][-1] == [7, 8]

    launch = torch.compile(lambda x, out: prepared(x, out, offset=9), fullgraph=True, backend="aot_eager")
    assert launch(torch.zeros(2, 3), torch.zeros(2, dtype=INT32)).tolist() == [1, 1]
    assert recorder.values(0, "seed offset advance_offsets pdl max_sms") == [1, 9, False, False, 0]
    assert recorder.calls[0]["program"] == prepared.program


def test_a_compiled_step_reaches_the_extension_as_an_eager_one_does(recorder):
    def call(x, drafts, counts, offsets):
        options = {"output_counts": counts, "presence_penalty": 0.5, "seed": 3, "advance_offsets": True}
        s.sample_step(x, draft_tokens=drafts, offset=offsets, top_p=0.5, logprobs=2, **options)

    seen = []
    for run in (call, torch.compile(call, fullgraph=True, backend="aot_eager")):
        run(torch.zeros(4, 3), torch.ones(2, 2, dtype=INT64), torch.zeros(2, 3, dtype=INT32), torch.tensor([5, 6]))
        seen.append(recorder.values(-1, "draft_tokens output_counts presence_penalty top_p seed slot_count"))
    assert seen[0] == seen[1]
    assert len(recorder.calls) == 2


def test_each_compiled_call_without_a_seed_reserves_its_own(recorder):
    twice = torch.compile(lambda x: (s.sample(x), s.sample(x)), fullgraph=True, backend="aot_eager")
    for _ in range(2):
        twice(torch.zeros(2, 3))
    assert [[call["seed"], call["offset"]] for call in recorder.calls] == [[77, 0], [77, 1], [77, 2], [77, 3]]


def test_a_given_generator_is_read_between_compiled_graphs(recorder, monkeypatch):
    monkeypatch.setattr(s._generator, "reserve", lambda rows, generator: (generator.initial_seed(), 4))
    arguments = torch.zeros(2, 3), torch.Generator().manual_seed(2**63)

    def call(x, generator):
        return s.sample(x, generator=generator)

    with pytest.raises(Exception, match="'generator' cannot be traced"):
        torch.compile(call, fullgraph=True, backend="aot_eager")(*arguments)
    torch.compiler.reset()
    torch.compile(call, backend="aot_eager")(*arguments)
    assert (recorder.calls[0]["seed"] % 2**64, recorder.calls[0]["offset"]) == (2**63, 4)


def test_changing_numbers_recompile_once(recorder):
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, backend=counter)
    def call(x, top_k, top_p, seed):
        return s.top_k_top_p_sampling_from_logits(x, top_k, top_p, seed=seed, offset=seed + 1)

    for step in range(2, 8):
        call(torch.zeros(step, 3), step, step / 8, 10 * step)
    assert counter.frame_count == 2
    assert recorder.values(-1, "top_k top_p") == [7, (FP32, [7 / 8] * 7)]
    assert recorder.values(-1, "seed offset") == [70, 71]


def test_a_changing_number_is_spread_over_the_indices_that_it_follows(recorder):
    call = torch.compile(s.min_p_sampling_from_probs, fullgraph=True, backend="aot_eager")
    for min_p in (0.5, 0.25):
        call(torch.zeros(2, 3), min_p, torch.zeros(5, dtype=INT32))
    assert recorder.calls[-1]["min_p"] == (FP32, [0.25] * 5)
