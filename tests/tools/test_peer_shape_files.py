"""The peer benchmark reads shape files as the `ingot` command does."""

import sys

import pytest
from conftest import BUILD, ROOT

sys.path += [str(ROOT / "tools/peer_bench"), str(BUILD / "python")]
pytest.importorskip("ingot_kernels")
from shape_files import read_objects  # noqa: E402

SHAPE = '{"op": "mm_fp4", "name": "a//b/*\\"", "m": 1, "n": 64, "k": 64}'


@pytest.mark.parametrize(
    "text", [f"\ufeff// two\r\n[{SHAPE}, /* and\n */ {SHAPE}]\r\n", f"{SHAPE} // one\n\n\ufeff{SHAPE}\n// end"]
)
def test_marks_comments_and_blank_lines_change_nothing(ingot, text):
    shape = {"name": 'a//b/*"', "m": 1, "n": 64, "k": 64}
    assert read_objects([ingot.write("shapes", text)], "mm_fp4", []) == [shape, shape]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"m": 1, "m": 2}', "key 'm' appears twice"),
        ('{"name": null, "m": "1"}', "'m' must be a number"),
        (f'/*\n*/{SHAPE}\n{{"m": 1,}}', ".*line 3"),
    ],
)
def test_a_slip_is_named(ingot, text, message):
    with pytest.raises(ValueError, match=f"shapes: {message}"):
        read_objects([ingot.write("shapes", text)], "mm_fp4", [])
