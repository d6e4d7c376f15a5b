"""tools/bindgen, on a copy of the public headers."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
GENERATED = ["runtime/ops", "runtime/api", "runtime/python/native", "runtime/python/ingot_kernels"]
LAST_FIELD = "  std::int64_t out_row_stride = 0;\n};"


def bindgen(root, *options):
    command = [sys.executable, "-B", ROOT / "tools/bindgen", "--root", root, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(ROOT / "runtime/include", tmp_path / "runtime/include")
    for folder in GENERATED:
        (tmp_path / folder).mkdir(parents=True)
    return tmp_path


def edit(root, header, old, new):
    path = root / "runtime/include/ingot" / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def arguments_of(root):
    names = {}
    exec((root / "runtime/python/ingot_kernels/_arguments.py").read_text(), names)
    return names


def compile_generated(root):
    include = [f"-I{root}", f"-I{root}/runtime/include", f"-I{ROOT}"]
    source = root / "all.cpp"
    source.write_text('#include "runtime/ops/declarations.gen.cpp"\n#include "runtime/api/c_calls.gen.cpp"\n')
    subprocess.run(["g++", "-std=c++20", "-fsyntax-only", *include, source], check=True, timeout=300)


def test_the_generated_files_are_up_to_date():
    result = bindgen(ROOT, "--check")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_new_argument_reaches_every_language_and_moves_no_c_field(copy):
    fields = "  const float* bias = nullptr;  //: [hidden]; optional\n  float gain = 2;\n  bool round_up = false;\n};"
    edit(copy, "moe.h", LAST_FIELD, LAST_FIELD.replace("};", fields))
    assert "run `python3 tools/bindgen`" in bindgen(copy, "--check").stderr
    assert bindgen(copy).returncode == 0

    def c_fields(root):
        text = (root / "runtime/include/ingot/c/moe.h").read_text()
        return re.search(r"struct ingot_moe_combine_args \{\n(.*?)\n\}", text, re.S)[1].splitlines()

    assert c_fields(copy) == c_fields(ROOT) + [
        "  const float* bias;",
        "  float gain; /* by default 2 */",
        "  int32_t has_gain; /* must be set for gain to count */",
        "  int64_t round_up;",
    ]
    python = arguments_of(copy)
    schema = python["SCHEMAS"]["moe_combine"]
    given = dict(zip(schema, python["moe_combine"]("d", "rows", "weights", "out", round_up=True), strict=True))
    assert [(schema[name], given[name]) for name in ("bias", "gain", "round_up")] == [
        ("Tensor?", None),
        ("float", 2.0),
        ("bool", True),
    ]
    assert '{.name = "bias", .data = args.bias' in (copy / "runtime/ops/declarations.gen.cpp").read_text()
    compile_generated(copy)


def test_the_manuals_example_is_a_whole_declaration(copy):
    example = re.search(r"```cpp\n.*?\n(.*?)```", (ROOT / "docs/adding-an-operator.md").read_text(), re.S)[1]
    (copy / "runtime/include/ingot/scale_rows.h").write_text(example.replace("ingot::", ""))
    assert bindgen(copy).returncode == 0
    assert "ingot_scale_rows(ingot_runtime* runtime" in (copy / "runtime/include/ingot/c/scale_rows.h").read_text()
    schema = arguments_of(copy)["SCHEMAS"]["scale_rows"]
    assert list(schema.items())[:4] == [
        ("x", "Tensor"),
        ("factors", "Tensor?"),
        ("out", "Tensor(w2!)"),
        ("saturate", "bool"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("bf16[m, hidden]", "bf16[m, hiden]", "`hiden` is neither a field nor defined"),
        ("bf16[m, hidden]; aligned 16", "bf16[m, hidden]; alined 16", "`d` needs a shape, and only known clauses"),
        ("//: bf16[m, hidden]; aligned 16", "", "`d` needs a shape"),
        (
            "stride out_row_stride; may be x if x_type is bf16",
            "stride out_stride",
            "names `out_stride`, which is no field",
        ),
        ("//: contiguous or indptr", "//: contiguous or ragged", "`layout` cannot be contiguous or ragged"),
        ("//: 1..32", "//: 1 to 32", "`groups` has a clause that is not known"),
        ("  bool batch_invariant = false;\n", "", "MoeLayerArgs must keep `batch_invariant`"),
        ("  bool batch_invariant = false;\n", "  bool batch_invariant;\n", "is not a field with a default"),
        ("  //: empty if tokens == 0\n", "", "MoeLayerArgs must say when it is empty"),
    ],
)
def test_a_mistake_in_a_declaration_is_named_and_nothing_is_written(copy, old, new, complaint):
    edit(copy, "moe.h", old, new)
    result = bindgen(copy)
    assert result.returncode == 1 and complaint in result.stderr and "Traceback" not in result.stderr
    assert not list((copy / "runtime/ops").iterdir())


def test_c_structs_of_the_first_release_are_still_taken():
    first = {"grouped_fp8_gemm_args": 160, "grouped_fp8_gemm_pointers": 64, "mm_fp4_args": 160, "sample_args": 112}
    first |= {"moe_layer_args": 192, "moe_layer_pointers": 88, "moe_dispatch_args": 144}
    shims = (ROOT / "runtime/api/c_calls.gen.cpp").read_text()
    taken = dict(re.findall(r"const ingot_(\w+) c = read_struct\(name, given, (\d+)\)", shims))
    assert {name: int(taken[name]) for name in first} == first
