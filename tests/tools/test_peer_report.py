"""The peer benchmark's summaries and its chart, from made-up results."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from conftest import ROOT

sys.path.append(str(ROOT / "tools/peer_bench"))
from chart import BEHIND, panel_of  # noqa: E402
from results import geometric_means, print_losses, print_row, summaries  # noqa: E402


def row(name, group, classes=(), **peers):
    timed = {"ingot": {"x_ingot": 1}, **peers}
    libraries = {library: {"agrees": True, **result} for library, result in timed.items()}
    return {"name": name, "group": group, "classes": list(classes), "libraries": libraries}


def report(op, rows):
    return {"op": op, "gpu": "a GPU", "versions": dict.fromkeys(rows[0]["libraries"], "1.0"), "results": rows}


SAMPLING = [
    row("quick", "top_k", ["peaked"], flashinfer={"x_ingot": 8, "calls": ["softmax", "draw"]}),
    row("slow", "top_k", ["peaked"], flashinfer={"x_ingot": 0.5, "calls": ["draw"]}),
    row("wrong", "plain", ["flat"], flashinfer={"x_ingot": 16, "agrees": False}),
    row("refused", "plain", ["flat"], flashinfer={"refused": "no"}),
]
GEMM = [row("t8", "decode, masked", deep_gemm={"x_ingot": 1.25})]
FP4 = [row("m1", "m=1", ingot_bf16={"x_ingot": 1}, humming={"x_ingot": 1.5}, cublas_bf16={"x_ingot": 3})]
LINEAR = [row("m16", "m=16", vllm_cutlass={"x_ingot": 1.75})]


def chart(folder, *reports):
    pytest.importorskip("matplotlib")
    files = [folder / f"{index}.json" for index in range(len(reports))]
    for file, each in zip(files, reports, strict=True):
        file.write_text(json.dumps(each))
    command = [sys.executable, ROOT / "tools/peer_bench/chart.py", *files, "-o", folder / "chart.svg"]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_each_class_has_its_own_mean_and_least_ratio():
    of = summaries(SAMPLING)["flashinfer"]
    assert of["peaked"] == {"rows": 2, "geometric_mean": 2, "least": 0.5, "least_on": "slow"}
    assert of["flat"] == {"rows": 1, "geometric_mean": 16, "least": 16, "least_on": "wrong"}
    assert geometric_means(SAMPLING) == {"flashinfer": {"all": 4, "peaked": 2, "flat": 16, "top_k": 2, "plain": 16}}


def test_a_row_is_judged_against_its_fastest_peer_that_is_right(capsys):
    peers = {"vllm_triton": {"x_ingot": 3}, "alpha_moe": {"x_ingot": 0.9}, "humming": {"x_ingot": 0.1, "agrees": False}}
    rows = [row("t4", "few", **peers), row("t8", "few", **peers | {"alpha_moe": {"refused": "no", "agrees": False}})]
    panel = panel_of(report("moe_layer", rows))
    assert [(dot.shape, dot.ratio) for dot in panel.lines["few"]] == [("t4, Alpha-MoE", 0.9), ("t8, vLLM's Triton", 3)]
    assert "Humming" not in panel.title
    print_losses(rows)
    print_row({"name": "t4", "libraries": {"humming": {"agrees": False, "difference": 0.5}}})
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.endswith("faster on 1. t4 alpha_moe takes 0.900 of Ingot's time t4 humming DIFFERS by 0.5")


def test_losses_wrong_results_and_refusals_are_told_apart():
    ours_wrong = row("ours", "plain", ingot={"x_ingot": 1, "agrees": False}, flashinfer={"x_ingot": 2})
    panel = panel_of(report("sampling", [*SAMPLING, ours_wrong]))
    styles = {group: [dot.style for dot in dots] for group, dots in panel.lines.items()}
    assert styles == {"top_k": ["several", "behind"], "plain": ["differs"]} and "right on 2 more" in panel.title


def test_one_chart_holds_every_suite(tmp_path):
    suites = {"grouped_fp8_gemm": GEMM, "sampling": SAMPLING, "mm_fp4": FP4, "linear": LINEAR}
    result = chart(tmp_path, *(report(op, rows) for op, rows in suites.items()))
    assert result.returncode == 0, result.stderr
    elements = ElementTree.parse(tmp_path / "chart.svg").findall(".//{*}text")
    texts = {element.text: element.get("style") for element in elements}
    peers = [text.split()[text.split().index("against") + 1] for text in texts if "against" in text]
    assert peers == ["DeepGEMM", "FlashInfer", "Humming", "vLLM's"]
    assert BEHIND in texts["0.50"] and BEHIND not in texts["1.50"] and {"1 of 2", "slow, FlashInfer"} <= set(texts)


@pytest.mark.parametrize(
    ("given", "message"), [(report("sampling", [row("alone", "plain")]), "no peer was timed"), ([], "not results")]
)
def test_nothing_to_draw_is_refused(tmp_path, given, message):
    result = chart(tmp_path, given)
    assert result.returncode == 2 and message in result.stderr and not (tmp_path / "chart.svg").exists()
