"""The C API against its list, which may only be added to."""

import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
INCLUDE = ROOT / "runtime/include"
LIBRARY = ROOT / "build/lib/libingot.so"
sys.path.append(str(ROOT / "tools"))
import c_abi  # noqa: E402

LISTED = c_abi.parse(c_abi.LIST.read_text())


def test_the_c_api_is_as_listed():
    present = c_abi.observe(INCLUDE, LIBRARY)
    assert c_abi.breaks(LISTED, present) == []
    assert present == LISTED, "run tools/c_abi.py to list the additions"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("} ingot_counters;", "uint64_t more; } ingot_counters;", None),
        ("INGOT_LOG_INFO = 1,", "INGOT_LOG_DEBUG = 0, INGOT_LOG_INFO = 1,", None),
        ("uint64_t misses;", "uint64_t more; uint64_t misses;", "ingot_counters.misses was 16 uint64_t, and is 24"),
        ("double load_seconds;", "", "ingot_counters.load_seconds was 72 double, and is gone"),
        ("double load_seconds;", "int64_t load_seconds;", "and is 72 int64_t"),
        ("} ingot_argument;", "int64_t more; } ingot_argument;", "struct ingot_argument was 24, and is 32"),
        ("INGOT_NO_ROUTE = 4", "INGOT_NO_ROUTE = 40", "INGOT_NO_ROUTE was 4, and is 40"),
        ("int32_t level,", "int64_t level,", "type ingot_log_callback was"),
        ("ingot_free_text(char* text)", "ingot_free_text(char* text, int more)", "function ingot_free_text was"),
    ],
)
def test_an_addition_needs_listing_and_any_other_change_is_a_break(tmp_path, old, new, complaint):
    shutil.copytree(INCLUDE, tmp_path, dirs_exist_ok=True)
    for header in (tmp_path / "ingot/c").iterdir():
        header.write_text(header.read_text().replace(old, new))
    changed = c_abi.observe(tmp_path, LIBRARY)
    assert changed != LISTED
    found = c_abi.breaks(LISTED, changed)
    assert complaint in "\n".join(found) if complaint else found == []


def test_a_field_in_what_was_padding_is_a_break():
    listed = {"struct s": "16", "field s.struct_size": "0 size_t", "field s.a": "8 int32_t"}
    assert c_abi.breaks(listed, {**listed, "field s.b": "12 int32_t"}) == [
        "field s.b lies within the 16 bytes that the struct had"
    ]
