"""Reads one operator's shapes from JSON arrays or JSON Lines."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ingot_kernels

Check = Callable[[dict[str, Any]], object]

WORKLOADS = Path(__file__).resolve().parents[1] / "bench/workloads"
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_NOT_BLANK = re.compile(r"[^\s\ufeff]")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"key '{repeated[0]}' appears twice")
    return dict(pairs)


def _values_in(file: Path) -> Iterator[Any]:
    # Comments become blanks, so that errors keep their lines.
    text = _STRING_OR_COMMENT.sub(
        lambda found: found[1] or re.sub(".", " ", found[0]), file.read_text(encoding="utf-8-sig")
    )
    decoder, end = json.JSONDecoder(object_pairs_hook=_without_repeats), 0
    while start := _NOT_BLANK.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield from value if isinstance(value, list) else [value]


def _objects_in(file: Path, op: str, check: Check) -> Iterator[dict[str, Any]]:
    for each in _values_in(file):
        if not isinstance(each, dict):
            raise ValueError(f"a shape must be an object, not {each!r}")
        if each.pop("op", op) != op:
            continue
        each = {key: value for key, value in each.items() if value is not None}
        for key, value in each.items():
            if key != "name" and isinstance(value, str) and value[:1].isdigit():
                raise ValueError(f"'{key}' must be a number, not a string")
        each.setdefault("name", " ".join(f"{key}={value}" for key, value in each.items()))
        check(each)
        yield each


def read_objects(files: list[Path], op: str, names: list[str], check: Check | None = None) -> list[dict[str, Any]]:
    """Those of these names, or all if there are none. Raises ValueError, as `check` must for a bad shape."""
    # The runtime knows which keys and values are legal for an operator that it routes.
    check = check or (lambda shape: ingot_kernels.explain_route(op, shape, arch="sm_90"))
    objects: list[dict[str, Any]] = []
    for file in files:
        try:
            objects += _objects_in(file, op, check)
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
    if unknown := set(names) - {each["name"] for each in objects}:
        raise ValueError(f"there is no shape {min(unknown)} for {op}")
    return [each for each in objects if not names or each["name"] in names]
