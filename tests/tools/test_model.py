"""`--model`, on configurations with the keys and the sizes of published ones."""

import pytest

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
SIZES = {
    "num_hidden_layers": 4,
    "hidden_size": 4096,
    "num_experts_per_tok": 8,
    "num_experts": 128,
    "moe_intermediate_size": 1536,
}


def compressed(activations=None, **weights):
    groups = {"dense": {"targets": ["re:.*attn.*"], "weights": {"type": "int", "num_bits": 8}}}
    groups["moe"] = {"targets": ["re:.*experts.*"], "weights": weights, "input_activations": activations}
    return {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}}


def explain(ingot, config, *words, **options):
    path = ingot.write("config.json", config)
    return ingot.json("routes", "explain", "--arch", "sm_90", "--model", path, *words, **options)


@pytest.mark.parametrize(
    ("changes", "ranks", "words", "layers", "program"),
    [
        (
            {"quantization_config": FP8, "first_k_dense_replace": 3},
            4,
            "intermediate=384 weights=fp8_block",
            "0001",
            "grouped_fp8",
        ),
        (
            {"quantization_config": FP8, "mlp_only_layers": [1]},
            8,
            "intermediate=192 quantized=on",
            "1011",
            "packed_few_rows",
        ),
        (
            {"quantization_config": FP8, "expert_dtype": "fp4", "swiglu_limit": 10},
            1,
            "weights=mxfp4 activation=swiglu_clamped",
            "1111",
            "packed_few_rows",
        ),
        (
            {
                "model_type": "gpt_oss",
                "swiglu_limit": 7,
                "moe_intermediate_size": None,
                "intermediate_size": 2880,
                "quantization_config": {"quant_method": "mxfp4"},
            },
            4,
            "intermediate=736 weights=mxfp4 activation=swiglu_oai",
            "1111",
            "packed_few_rows",
        ),
        (
            {
                "hybrid_override_pattern": "ME*E",
                "mlp_hidden_act": "relu2",
                "quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
            },
            1,
            "weights=nvfp4 activation=relu2",
            "0101",
            "packed_few_rows",
        ),
        (
            {"hidden_activation": "gelu_pytorch_tanh", "torch_dtype": "float16", "interleave_moe_layer_step": 2},
            1,
            "weights=bf16 activation=geglu_tanh type=fp16",
            "0101",
            "packed_few_rows",
        ),
        (
            {**compressed(type="int", num_bits=4, group_size=32), "moe_layer_freq": [0, 1, 1, 0]},
            1,
            "weights=int4",
            "0110",
            "packed_few_rows",
        ),
        (compressed(type="float", num_bits=8, strategy="channel"), 1, "weights=fp8_channel", "1111", "packed_few_rows"),
        (
            compressed(type="float", num_bits=8, strategy="block"),
            1,
            "weights=fp8_block packed=on",
            "1111",
            "packed_few_rows",
        ),
        (
            compressed({"num_bits": 8}, type="float", num_bits=8, strategy="block"),
            1,
            "weights=fp8_block",
            "1111",
            "grouped_fp8",
        ),
    ],
)
def test_explain_says_what_each_layer_runs(ingot, changes, ranks, words, layers, program):
    config = SIZES | changes
    for saved in (config, {"text_config": config}):
        report = explain(ingot, saved, "--tp", ranks)
        assert set(words.split()) <= set(report["shape"])
        assert report["has_experts"] == [each == "1" for each in layers]
        first, *others = (call["program"] for call in report["calls"])
        assert first == ("decode_fp8" if program == "grouped_fp8" else "packed_decode") and program in others


@pytest.mark.parametrize(
    ("key", "entries", "model_type", "plain"),
    [
        ("modules_to_not_convert", ["lm_head", "model.layers.1.mlp.gate", "model.layers.2.mlp.experts"], "", "0010"),
        ("modules_to_not_convert", ["model.layers.*.mlp.router", ".*self_attn", "mtp.layers.0"], "", "0000"),
        ("ignored_layers", ["model.language_model.layers.0.mlp.experts.0.down_proj", "layers.3"], "", "1001"),
        ("ignore", [r"re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*", "re:mlp"], "", "0000"),
        ("ignore", [r"re:model\.layers\.(?!2\.)\d+\.block_sparse_moe"], "", "1101"),
        ("exclude_modules", ["backbone.layers.1.mixer*", "*.layers.3", "*mlp.gate"], "", "0101"),
        ("exclude_modules", ["*mlp*", "model.language_model.layers.2.experts*"], "gemma4_text", "0010"),
        ("exclude_modules", ["*mlp*"], "", "1111"),
    ],
)
def test_experts_that_were_left_unquantised_are_in_16_bits(ingot, key, entries, model_type, plain):
    report = explain(ingot, SIZES | {"model_type": model_type, "quantization_config": FP8 | {key: entries}})
    formats = {}
    for kind in filter(None, (report, report.get("unquantized"))):
        (weights,) = (word for word in kind["shape"] if word.startswith("weights="))
        assert kind["calls"][-1]["program"] == ("packed_many_rows" if weights == "weights=bf16" else "grouped_fp8")
        formats[weights] = "".join(str(int(each)) for each in kind["layers"])
    wanted = {"weights=bf16": plain, "weights=fp8_block": plain.translate({48: "1", 49: "0"})}
    assert formats == {weights: layers for weights, layers in wanted.items() if "1" in layers}


def test_words_override_the_model_and_modelopts_own_file_is_read(ingot):
    ingot.write("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}})
    report = explain(ingot, SIZES, "tokens=4096", "experts=16")
    assert {"weights=nvfp4", "experts=16"} <= set(report["shape"])
    assert [call["program"] for call in report["calls"]] == ["packed_many_rows"]
    text = ingot("routes", "explain", "--arch", "sm_100", "--model", ingot.home).stdout
    assert "Layers with experts: 0-3" in text and "sort, few_rows_bf16, combine" in text
    assert "shared expert" not in text
    path = ingot.write("config.json", SIZES | {"n_shared_experts": 1})
    assert "leave the shared expert" in ingot("routes", "explain", "--arch", "sm_90", "--model", path).stdout


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_experts": None}, "must have one of n_routed_experts"),
        ({"hidden_act": "gelu"}, "no activation gelu"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantised by 'awq'"),
        (compressed(type="int", num_bits=4, symmetric=False), "no zero points"),
        (compressed(type="int", num_bits=8), "no experts in int8"),
        (compressed(type="int", num_bits=4, group_size=16), "groups of 16"),
        (compressed(type="int", num_bits=4, group_size=32, actorder="group"), "no permuted columns"),
        ({"quantization_config": FP8 | {"ignore": ["re:("]}}, "'re:(' is no regular expression"),
        ({"moe_intermediate_size": 16}, "less than 32 for each of 1 ranks"),
        ({"moe_intermediate_size": 1400}, "multiple of 32"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_with_the_cause(ingot, changes, cause):
    path = ingot.write("config.json", SIZES | changes)
    for command in (("routes", "explain"), ("prewarm",)):
        assert cause in ingot(*command, "--arch", "sm_90", "--model", path, status=2).stderr


@pytest.mark.parametrize(
    ("config", "products"),
    [
        ({"quantization_config": FP8}, ["grouped_fp8_gemm"]),
        ({}, ["moe_experts"]),
        ({"quantization_config": FP8 | {"ignored_layers": ["model.layers.0"]}}, ["grouped_fp8_gemm", "moe_experts"]),
    ],
)
def test_prewarm_takes_the_operators_of_the_model(ingot, config, products):
    path = ingot.write("config.json", SIZES | config)
    report = ingot.json("prewarm", "--check", "--arch", "sm_90", "--model", path, status=1)
    always = "moe_routing", "moe_decode", "linear", "qk_norm_rope", "sampling"
    assert {each["op"] for each in report["programs"]} == {*always, *products}
    assert sum(each["op"] == "linear" for each in report["programs"]) == 9
