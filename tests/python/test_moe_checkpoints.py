"""Checkpoints of each kind through `moe_block`, against transformers' own modules on the same weights."""

import copy
import importlib
from typing import NamedTuple

import checkpoints
import ingot_kernels
import pytest
import torch
from checkpoints import saved_experts
from ingot_kernels import ArgumentError, moe, quantization

pytest.importorskip("transformers")
EXPERTS, TOP_K, HIDDEN, TOKENS = 3, 2, 160, 5
SWIGLU = {"activation": "swiglu"}


def module_of(name, hidden=HIDDEN, intermediate=96, **settings):
    model, kind = name.split(".")
    source = importlib.import_module(f"transformers.models.{model}.modeling_{model}")
    config = dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), EXPERTS)
    config |= dict.fromkeys(("intermediate_size", "moe_intermediate_size"), intermediate)
    config |= {"hidden_size": hidden, "hidden_act": "silu", "num_experts_per_tok": TOP_K}
    config |= {"_experts_implementation": "eager", **settings}
    layer = [0] if kind == "DeepseekV4SparseMoeBlock" else []
    return getattr(source, kind)(type("Config", (), config), *layer).requires_grad_(False)


def load(place, tensors, **options):
    placed = {name: place(each) for name, each in tensors.items()}
    return moe.from_checkpoint(placed, device=next(iter(placed.values())).device, **options)


def run(place, experts, x, *routing, **options):
    options = {name: place(each) if isinstance(each, torch.Tensor) else each for name, each in options.items()}
    workspace = place(torch.full((experts.workspace_bytes(len(x), TOP_K),), 255, dtype=torch.uint8))
    out = moe.moe_block(place(x), experts, *map(place, routing), workspace=workspace, **options)
    ingot_kernels.check()
    return out.cpu().as_subclass(torch.Tensor).float()


def batch(hidden=HIDDEN, dtype=torch.bfloat16):
    weights, ids = torch.randn(TOKENS, EXPERTS).softmax(1).topk(TOP_K)
    return (2 * torch.randn(TOKENS, hidden)).to(dtype), ids, weights


def error(got, wanted):
    return float((got.float() - wanted).norm() / wanted.norm())


def assert_as_near_as_the_module(ours, module, forward, dtype=torch.bfloat16):
    """To the module in FP32. In 16 bits, on dequantised weights, it rounds as a weight-only kernel does."""
    wanted = forward(module, torch.float32)
    assert error(ours, wanted) <= 1.1 * error(forward(copy.deepcopy(module).to(dtype), dtype), wanted)


def with_choices(x, ids, weights):
    return lambda module, dtype: module(x.to(dtype), ids, weights.to(dtype))


FORMATS = {
    "sixteen_bits": "bf16",
    "block_fp8": "fp8_block",
    "block_fp8_in_bf16": "fp8_block",
    "deepseek_v4_fp8": "fp8_block",
    "compressed_block_fp8": "fp8_block",
    "compressed_channel_fp8": "fp8_channel",
    "modelopt_fp8": "fp8_channel",
    "mxfp8": "mxfp8",
    "compressed_mxfp4": "mxfp4",
    "deepseek_v4_fp4": "mxfp4",
    "modelopt_nvfp4": "nvfp4",
    "compressed_nvfp4": "nvfp4",
    "compressed_int4": "int4",
}
W8A8 = ("block_fp8", "block_fp8_in_bf16", "deepseek_v4_fp8", "modelopt_fp8")


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(each, torch.bfloat16) for each in FORMATS]
    + [(each, torch.float16) for each in ("block_fp8", "modelopt_nvfp4", "compressed_int4")],
)
def test_each_kind_of_checkpoint_is_told_apart_and_gives_the_models_result(place, kind, dtype):
    module = module_of("qwen3_moe.Qwen3MoeExperts", intermediate=160)
    tensors, *values = saved_experts(getattr(checkpoints, kind), EXPERTS, HIDDEN, 160)
    module.gate_up_proj.data, module.down_proj.data = values
    experts, inputs = load(place, tensors, dtype=dtype, **SWIGLU), batch(dtype=dtype)
    assert (experts.weights, experts.may_quantize) == (FORMATS[kind], kind in W8A8)
    assert_as_near_as_the_module(run(place, experts, *inputs), module, with_choices(*inputs), dtype)


@pytest.mark.parametrize(
    ("name", "kind", "names", "config", "options"),
    [
        (
            "deepseek_v4.DeepseekV4Experts",
            "deepseek_v4_fp4",
            ("w1", "w3", "w2"),
            {"swiglu_limit": 1},
            {**SWIGLU, "swiglu_limit": 1},
        ),
        (
            "minimax_m3_vl.MiniMaxM3VLExperts",
            "mxfp8",
            ("w1", "w3", "w2"),
            {"swiglu_limit": 2, "swiglu_alpha": 1.3},
            {"activation": "swiglu_oai", "swiglu_limit": 2, "swiglu_alpha": 1.3},
        ),
        (
            "gemma4.Gemma4TextExperts",
            "sixteen_bits",
            None,
            {"hidden_activation": "gelu_pytorch_tanh"},
            {"activation": "geglu_tanh"},
        ),
        (
            "nemotron_h.NemotronHExperts",
            "modelopt_nvfp4",
            ("up_proj", "down_proj"),
            {"mlp_hidden_act": "relu2", "moe_latent_size": None},
            {"activation": "relu2"},
        ),
    ],
)
def test_each_activation_is_its_models(place, name, kind, names, config, options):
    module = module_of(name, **config)
    tensors, *values = saved_experts(getattr(checkpoints, kind), EXPERTS, HIDDEN, 96, names or ("w1", "w3", "w2"))
    for parameter, value in zip(module.parameters(), values, strict=True):
        parameter.data = value
    saved, inputs = tensors if names else {f"experts.{key}": each for key, each in module.state_dict().items()}, batch()
    assert_as_near_as_the_module(run(place, load(place, saved, **options), *inputs), module, with_choices(*inputs))


@pytest.mark.parametrize("quantized", [False, True])
def test_gpt_oss_loads_as_it_is_saved_and_its_uneven_shards_add_up(place, quantized):
    module = module_of("gpt_oss.GptOssExperts", intermediate=HIDDEN)
    tensors = {}
    for name, rows in (("gate_up_proj", 2 * HIDDEN), ("down_proj", HIDDEN)):
        fields, values = checkpoints.compressed_mxfp4(EXPERTS * rows, HIDDEN)
        getattr(module, name).data = values.view(EXPERTS, rows, HIDDEN).mT
        tensors[f"experts.{name}_bias"] = getattr(module, f"{name}_bias").copy_(torch.randn(EXPERTS, rows).bfloat16())
        tensors[f"experts.{name}_blocks"] = fields["weight_packed"].view(EXPERTS, rows, -1, 16)
        tensors[f"experts.{name}_scales"] = fields["weight_scale"].view(EXPERTS, rows, -1)
    if not quantized:
        tensors = {f"experts.{key}": each.bfloat16() for key, each in module.state_dict().items()}
    inputs = batch()
    for size in (1, 2):
        shards = [load(place, tensors, activation="swiglu_oai", tp_rank=rank, tp_size=size) for rank in range(size)]
        assert_as_near_as_the_module(sum(run(place, each, *inputs) for each in shards), module, with_choices(*inputs))


@pytest.mark.parametrize("kind", ["block_fp8", "compressed_int4_in_128s"])
def test_shards_that_cut_a_block_in_two_and_halves_of_the_experts_add_up(place, kind):
    module = module_of("qwen3_moe.Qwen3MoeExperts", 128, 384)
    tensors, module.gate_up_proj.data, module.down_proj.data = saved_experts(
        getattr(checkpoints, kind), EXPERTS, 128, 384
    )
    inputs, ours = batch(128), 0
    for held, places in (([2, 0], [1, -1, 0]), ([1], [-1, 0, -1])):
        for rank in range(2):
            experts = load(place, tensors, tp_rank=rank, tp_size=2, experts=held, **SWIGLU)
            ours += run(place, experts, *inputs, expert_map=torch.tensor(places, dtype=torch.int32))
    assert_as_near_as_the_module(ours, module, with_choices(*inputs))


@pytest.mark.parametrize(
    ("kind", "options", "quantizes"),
    [
        ("block_fp8_in_bf16", {}, True),
        ("deepseek_v4_fp8", {"swiglu_limit": 1.0}, True),
        ("block_fp8", {"quantize_activations": False}, False),
        ("compressed_block_fp8", {}, False),
        ("compressed_block_fp8", {"quantize_activations": True}, True),
    ],
)
def test_activations_are_quantised_only_if_the_checkpoint_or_the_caller_says_so(place, kind, options, quantizes):
    module = module_of("deepseek_v4.DeepseekV4Experts", 256, 128, swiglu_limit=options.get("swiglu_limit", 1e9))
    tensors, module.gate_up_proj.data, module.down_proj.data = saved_experts(
        getattr(checkpoints, kind), EXPERTS, 256, 128
    )
    experts, inputs = load(place, tensors, **SWIGLU, **options), batch(256)
    assert experts.quantizes_activations == quantizes
    # Rounding both products' inputs to E4M3 costs about 4%.
    least, most = (0.02, 0.06) if quantizes else (0, 0.01)
    assert least < error(run(place, experts, *inputs), with_choices(*inputs)(module, torch.float32)) < most


def test_tokens_that_arrive_in_fp8_give_the_same_bits(place):
    tensors = saved_experts(checkpoints.block_fp8, EXPERTS, 256, 128)[0]
    experts, (x, *choices) = load(place, tensors, **SWIGLU), batch(256)
    codes, scale = quantization.quantize_fp8(place(x))
    ingot_kernels.check()  # which waits, as the emulator needs before `run` copies them
    assert run(place, experts, codes, *choices, x_scale=scale).equal(run(place, experts, x, *choices))


@pytest.mark.parametrize(("dtype", "scale_type"), [(torch.bfloat16, torch.float32), (torch.float16, torch.int32)])
def test_packed_experts_take_tokens_in_fp8_as_their_values(place, dtype, scale_type):
    experts = load(place, saved_experts(checkpoints.block_fp8, EXPERTS, 256, 96)[0], dtype=dtype, **SWIGLU)
    x, *choices = batch(256)
    codes, exponents = x.to(torch.float8_e4m3fn), torch.randint(-2, 2, (TOKENS, 2), dtype=torch.int32)
    x = (codes.float() * (2.0**exponents).repeat_interleave(128, 1)).to(dtype)
    words = (exponents[:, :1] + 127) | (exponents[:, 1:] + 127) << 8
    scale = words if scale_type == torch.int32 else 2.0**exponents
    assert run(place, experts, codes, *choices, x_scale=scale).equal(run(place, experts, x, *choices))
    with pytest.raises(ArgumentError, match="'x' must be float8_e4m3fn"):
        run(place, experts, x, *choices, x_scale=scale)
    with pytest.raises(ArgumentError, match="'x_scale' must have the shape"):
        run(place, experts, codes, *choices, x_scale=scale[1:])


class Model(NamedTuple):
    """`kinds` are those of the routed experts and of any shared one. With None, the tensors are the module's own."""

    block: str
    kinds: tuple[str | None, ...]
    router: dict | None
    config: dict = {}
    options: dict = {}
    names: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")


SOFTMAX = {"renormalize": True}
SIGMOID = {"scoring": "sigmoid", "renormalize": True, "scaling_factor": 2.5}
NUMBERED, FP8 = ("w1", "w3", "w2"), ("block_fp8", "block_fp8")
CLAMPED, OAI = {"swiglu_limit": 1.5}, {"swiglu_limit": 2, "swiglu_alpha": 1.3}
V4 = {**CLAMPED, "scoring_func": "sqrtsoftplus", "vocab_size": TOKENS}
MODELS = {
    "DeepSeek V3": Model(
        "deepseek_v3.DeepseekV3MoE", FP8, {**SIGMOID, "groups": 4, "top_groups": 2}, {"n_group": 4, "topk_group": 2}
    ),
    "GLM-5": Model("glm_moe_dsa.GlmMoeDsaMoE", FP8, SIGMOID),
    "Kimi K2": Model("deepseek_v3.DeepseekV3MoE", FP8, SIGMOID),
    "Qwen3 MoE": Model("qwen3_moe.Qwen3MoeSparseMoeBlock", ("block_fp8_in_bf16",), SOFTMAX),
    "Qwen3.5": Model("qwen3_5_moe.Qwen3_5MoeSparseMoeBlock", ("block_fp8_in_bf16",) * 2, SOFTMAX),
    "Qwen3-Next": Model("qwen3_next.Qwen3NextSparseMoeBlock", (None,), SOFTMAX),
    "MiniMax M2": Model(
        "minimax_m2.MiniMaxM2SparseMoeBlock", FP8[:1], {**SIGMOID, "scaling_factor": 1}, names=NUMBERED
    ),
    "DeepSeek V4": Model(
        "deepseek_v4.DeepseekV4SparseMoeBlock",
        ("deepseek_v4_fp4", "deepseek_v4_fp8"),
        {**SIGMOID, "scoring": "sqrt_softplus"},
        {**V4, "mlp_layer_types": ["moe"]},
        CLAMPED,
        NUMBERED,
    ),
    "DeepSeek V4, hashed": Model(
        "deepseek_v4.DeepseekV4SparseMoeBlock",
        ("deepseek_v4_fp8",) * 2,
        None,
        {**V4, "mlp_layer_types": ["hash_moe"]},
        CLAMPED,
        NUMBERED,
    ),
    "Kimi K2.5": Model("deepseek_v3.DeepseekV3MoE", ("compressed_int4", "sixteen_bits"), SIGMOID),
    "gpt-oss": Model("gpt_oss.GptOssMLP", (None,), SOFTMAX, options={"activation": "swiglu_oai"}),
    "MiniMax M3": Model(
        "minimax_m3_vl.MiniMaxM3VLSparseMoeBlock",
        ("mxfp8", "mxfp8"),
        SIGMOID,
        OAI,
        {"activation": "swiglu_oai", **OAI},
        NUMBERED,
    ),
    "GLM-4.5": Model("glm4_moe.Glm4MoeMoE", ("compressed_channel_fp8",) * 2, SIGMOID),
    "Llama 4": Model("llama4.Llama4TextMoe", (None,), {"scoring": "sigmoid"}, options={"weights_on_input": True}),
    "Llama 4 in FP8": Model(
        "llama4.Llama4TextMoe",
        ("compressed_channel_fp8", "sixteen_bits"),
        {"scoring": "sigmoid"},
        options={"weights_on_input": True},
    ),
    "Nemotron 3 Nano": Model(
        "nemotron_h.NemotronHMoE",
        ("modelopt_nvfp4", "modelopt_fp8"),
        SIGMOID,
        {"mlp_hidden_act": "relu2", "moe_latent_size": None},
        {"activation": "relu2"},
        ("up_proj", "down_proj"),
    ),
}


def block_of(model, experts=8, hidden=256, intermediate=128):
    """The module with random weights, and the tensors that a checkpoint would have for them."""
    config = dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), experts)
    sizes = ("shared_expert_intermediate_size", "shared_intermediate_size", "moe_shared_expert_intermediate_size")
    config |= dict.fromkeys(sizes, intermediate) | {"n_shared_experts": 1, "n_group": 1, "topk_group": 1}
    config |= {"norm_topk_prob": True, "routed_scaling_factor": 2.5, "mlp_bias": False, "router_jitter_noise": 0}
    module = module_of(model.block, hidden, intermediate, **config | model.config)
    for name, each in module.state_dict().items():
        if name.endswith("tid2eid"):
            each.copy_(torch.rand(TOKENS, experts).topk(TOP_K).indices)
        else:
            each.copy_((torch.randn_like(each) / (4 if "bias" in name else hidden**0.5)).bfloat16())
    tensors = module.state_dict()
    owners = [name for name, _ in module.named_children() if name.endswith(("expert", "experts"))]
    for owner, kind in zip(sorted(owners), model.kinds, strict=model.kinds != (None,)):
        if kind is None:
            break
        count, pattern = (experts, "experts.{}") if owner == "experts" else (1, owner)
        saved, first, down = saved_experts(
            getattr(checkpoints, kind), count, hidden, intermediate, model.names, pattern
        )
        tensors = {key: each for key, each in tensors.items() if not key.startswith(f"{owner}.")} | saved
        parameters = list(getattr(module, owner).parameters())
        transposed = owner == "experts" and "llama4" in model.block
        for parameter, values in zip(parameters, (*first.chunk(len(parameters) - 1, 1), down), strict=True):
            parameter.copy_(values.mT if transposed else values.view_as(parameter))
    return module, tensors


@pytest.mark.parametrize("name", MODELS)
def test_each_models_whole_block_with_its_router_and_shared_expert(place, name):
    model = MODELS[name]
    (module, tensors), x = block_of(model), batch(256)[0]
    saved = {f"layers.0.mlp.{key}": each for key, each in tensors.items()} | {"norm.weight": torch.ones(1)}
    experts = load(place, saved, prefix="layers.0.mlp.", **SWIGLU | model.options)
    gate, token_ids = getattr(module, "gate", None) or module.router, [] if model.router else [torch.arange(TOKENS)]
    if model.router:
        bias = next((place(each) for key, each in tensors.items() if key.endswith("e_score_correction_bias")), None)
        logits = torch.nn.functional.linear(x.float(), gate.weight, getattr(gate, "bias", None))
        ours = run(place, experts, x, logits=logits, router=moe.Router(TOP_K, score_bias=bias, **model.router))
    else:
        _, weights, ids = gate(x.float(), *token_ids)
        ours = run(place, experts, x, ids, weights)

    def forward(module, dtype):
        return module(x[None].to(dtype), *token_ids)[0].view(x.shape)

    assert experts.quantizes_activations == (model.kinds[0] in W8A8)
    # Packed experts multiply so few tokens in 16 bits.
    in_fp8 = name in ("Qwen3 MoE", "MiniMax M2")
    # In 16 bits the module may choose other experts, and then its error bounds nothing.
    assert error(ours, forward(module, torch.float32)) < (0.06 if in_fp8 else 0.01)
    if not in_fp8:
        assert_as_near_as_the_module(ours, module, forward)


@pytest.mark.parametrize(
    ("kinds", "options", "quantizes"),
    [
        (FP8, {}, True),
        (FP8, {"quantize_activations": False}, False),
        (("modelopt_fp8",) * 2, {}, True),
        (("compressed_channel_fp8",) * 2, {}, False),
        (("compressed_channel_fp8",) * 2, {"quantize_activations": True}, True),
        (("block_fp8", "sixteen_bits"), {"quantize_activations": True}, False),
    ],
)
def test_a_large_batch_with_a_shared_expert_is_w8a8_if_it_may_be(place, kinds, options, quantizes):
    module, tensors = block_of(Model("deepseek_v3.DeepseekV3MoE", kinds, SIGMOID), TOP_K, 128, 256)
    experts, x = load(place, tensors, **SWIGLU, **options), (2 * torch.randn(100, 128)).bfloat16()
    _, weights, ids = module.gate(x.float())
    ours = run(place, experts, x, ids, weights)
    hopper = not torch.cuda.is_available() or torch.cuda.get_device_capability() == (9, 0)
    least, most = (0.02, 0.06) if quantizes and hopper else (0, 0.01)
    assert least < error(ours, module(x[None].float())[0]) < most
    inputs, out = (place(x), experts, place(ids), place(weights)), place(torch.zeros_like(x))
    torch.compiler.reset()
    torch.compile(lambda: moe.moe_block(*inputs, out), backend="eager", fullgraph=True)()
    ingot_kernels.check()
    assert torch.equal(out.cpu().float(), ours)


def test_block_fp8_is_packed_if_the_caller_says_so_and_unpacked_experts_have_no_shared_one(place):
    module, tensors = block_of(MODELS["Qwen3 MoE"], EXPERTS)
    experts, inputs = load(place, tensors, packed=True, **SWIGLU), batch(256)
    assert experts.may_quantize
    assert_as_near_as_the_module(run(place, experts, *inputs), module.experts, with_choices(*inputs))
    with pytest.raises(ArgumentError, match="'packed' can be False only for experts with no shared expert"):
        load(place, block_of(MODELS["Kimi K2"])[1], packed=False, **SWIGLU)


@pytest.mark.parametrize(("hidden", "intermediate"), [(256, 128), (128, 128)])
def test_llama_4_loads_in_fbgemms_fused_form(place, hidden, intermediate):
    module, tensors = module_of("qwen3_moe.Qwen3MoeExperts", hidden, intermediate), {}
    for name, rows, columns, scales in (
        ("gate_up_proj", 2 * intermediate, hidden, (1, -1)),
        ("down_proj", hidden, intermediate, (-1, 1)),
    ):
        fields, values = checkpoints.compressed_channel_fp8(EXPERTS * rows, columns)
        getattr(module, name).data = values.view(EXPERTS, rows, columns)
        tensors[f"experts.{name}"] = fields["weight"].view(EXPERTS, rows, columns).mT
        tensors[f"experts.{name}_scale"] = fields["weight_scale"].view(EXPERTS, *scales)
    inputs = batch(hidden)
    ours = sum(run(place, load(place, tensors, tp_rank=rank, tp_size=2, **SWIGLU), *inputs) for rank in range(2))
    assert_as_near_as_the_module(ours, module, with_choices(*inputs))


@pytest.mark.parametrize("intermediate", [96, 224])
def test_fused_block_fp8_is_refused_if_its_halves_may_have_been_quantised_apart(place, intermediate):
    tensors = saved_experts(checkpoints.block_fp8, 1, 256, intermediate)[0]
    for field in ("weight", "weight_scale_inv"):
        halves = [tensors.pop(f"experts.0.{name}_proj.{field}") for name in ("gate", "up")]
        tensors[f"experts.0.gate_up_proj.{field}"] = torch.cat(halves)
    with pytest.raises(ArgumentError, match="gate_up_proj' has as many scales whether or not"):
        load(place, tensors, **SWIGLU)


@pytest.mark.parametrize(
    ("name", "missing", "options", "words"),
    [
        ("Kimi K2", ("shared",), {"with_shared": True}, "no shared expert"),
        ("Kimi K2", ("experts.6", "experts.7"), {}, "nothing under 'experts.6'"),
        ("Llama 4 in FP8", ("experts.7",), {}, "nothing under 'experts.7'"),
        ("Llama 4", (), {"experts": [0, -1], "with_shared": False}, "nothing under 'experts.-1'"),
    ],
)
def test_a_block_that_lacks_an_expert_is_refused(place, name, missing, options, words):
    tensors = {key: each for key, each in block_of(MODELS[name])[1].items() if not key.startswith(missing)}
    with pytest.raises(ArgumentError, match=words):
        load(place, tensors, **SWIGLU, **options)


def test_gemma_4s_experts_load_from_beside_their_layers_other_tensors_and_take_its_routers_choices(place):
    config = {"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "top_k_experts": TOP_K}
    module, router = (module_of(f"gemma4.Gemma4Text{kind}", **config) for kind in ("Experts", "Router"))
    for parameter in (*module.parameters(), *router.parameters()):
        parameter.copy_((torch.randn_like(parameter) / HIDDEN**0.5).bfloat16())
    tensors = {f"layers.0.experts.{key}": each for key, each in module.state_dict().items()}
    tensors["layers.0.mlp.down_proj.weight"] = torch.ones(HIDDEN, 32)
    experts, x = load(place, tensors, prefix="layers.0.experts.", activation="geglu_tanh"), batch()[0]
    _, weights, ids = router(x.float())
    assert_as_near_as_the_module(run(place, experts, x, ids, weights), module, with_choices(x, ids, weights))


def test_ranks_that_share_the_experts_must_say_which_adds_the_shared_one(place):
    module = module_of("qwen3_next.Qwen3NextSparseMoeBlock", shared_expert_intermediate_size=64, norm_topk_prob=True)
    for parameter in module.parameters():
        parameter.copy_((torch.randn_like(parameter) / HIDDEN**0.5).bfloat16())
    with pytest.raises(ArgumentError, match="'with_shared' must be given"):
        load(place, module.state_dict(), experts=[1], **SWIGLU)
    x, ours = batch()[0], 0
    routing = {"logits": x.float() @ module.gate.weight.T, "router": moe.Router(TOP_K, renormalize=True)}
    for held, places, with_shared in (([2, 0], [1, -1, 0], False), ([1], [-1, 0, -1], True)):
        experts = load(place, module.state_dict(), experts=held, with_shared=with_shared, **SWIGLU)
        ours += run(place, experts, x, expert_map=torch.tensor(places, dtype=torch.int32), **routing)
    assert_as_near_as_the_module(ours, module, lambda module, dtype: module(x[None].to(dtype))[0])


def nan_like(tensor):
    return torch.full_like(tensor, torch.nan)


@pytest.mark.parametrize(
    ("kind", "key", "change", "words"),
    [
        (
            "compressed_int4",
            "1.up_proj.weight_zero_point",
            lambda _: torch.zeros(1),
            "experts.1.up_proj.weight_zero_point",
        ),
        ("compressed_int4", "1.up_proj.weight_shape", lambda each: each // 2, "experts.1.up_proj.weight_shape"),
        ("compressed_int4", "2.down_proj.weight_scale", nan_like, "NaN or infinite"),
        ("compressed_mxfp4", "0.gate_proj.weight_scale", lambda each: each.float(), "no format that Ingot serves"),
        ("compressed_mxfp4", "0.gate_proj.weight_scale", lambda each: each.T, "which fit no mxfp4"),
        ("modelopt_nvfp4", "1.gate_proj.weight_scale_2", lambda _: None, "no global scale"),
        ("compressed_nvfp4", "1.gate_proj.weight_global_scale", torch.zeros_like, "positive and finite"),
        ("block_fp8", "1.gate_proj.weight_scale_inv", lambda _: None, "no scales"),
        ("block_fp8", "1.gate_proj.weight", lambda each: nan_like(each.float()).to(each.dtype), "NaN or infinite"),
        ("sixteen_bits", "1.gate_proj.weight", lambda _: None, "'experts.1' must have"),
        ("sixteen_bits", "1.up_proj.weight", lambda each: each[:32], "must be bf16 of 64 x 96"),
        ("sixteen_bits", "4.up_proj.weight", lambda _: torch.zeros(1), "nothing under 'experts.3'"),
        ("sixteen_bits", "0.up_proj.lora_A.weight", lambda _: torch.zeros(1), "is no tensor of an expert"),
    ],
)
def test_what_cannot_be_served_is_refused_at_load_by_name(place, kind, key, change, words):
    tensors = saved_experts(getattr(checkpoints, kind), EXPERTS, 96, 64)[0]
    tensors[f"experts.{key}"] = change(tensors.get(f"experts.{key}"))
    with pytest.raises(ArgumentError, match=words):
        load(place, {name: each for name, each in tensors.items() if each is not None}, **SWIGLU)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"activation": "relu2"}, "for this activation"),
        ({"activation": "gelu"}, "'activation' must be one of"),
        ({"activation": "swiglu_clamped"}, "'swiglu_limit' must be given"),
        ({"activation": "geglu_tanh", "swiglu_limit": 7}, "'swiglu_limit' is only for"),
        ({**SWIGLU, "quantize_activations": True}, "needs fp8_block"),
        ({**SWIGLU, "tp_size": 3}, "32 or more a rank"),
        ({**SWIGLU, "dtype": torch.float32}, "'dtype'"),
    ],
)
def test_options_that_do_not_fit_the_checkpoint_are_refused(place, options, words):
    with pytest.raises(ArgumentError, match=words):
        load(place, saved_experts(checkpoints.compressed_mxfp4, EXPERTS, 96, 64)[0], **options)


def test_tokens_of_another_type_or_size_than_the_experts_were_packed_for_are_refused(place):
    experts = load(place, saved_experts(checkpoints.compressed_mxfp4, EXPERTS, HIDDEN, 64)[0], **SWIGLU)
    for inputs in (batch(dtype=torch.float16), batch(128)):
        with pytest.raises(ArgumentError, match="'x'"):
            run(place, experts, *inputs)
