"""Reads the public C++ headers: their enumerations, structs, functions and `//:` declarations."""

import re
from dataclasses import dataclass, field
from pathlib import Path


class DeclarationError(Exception):
    pass


@dataclass
class Field:
    type: str
    name: str
    default: str
    clauses: list[str]


@dataclass
class Struct:
    name: str
    fields: list[Field] = field(default_factory=list)
    clauses: list[str] = field(default_factory=list)


@dataclass
class Function:
    result: str
    name: str
    parameters: list[tuple[str, str]]  # types, without `const` and `&`, and names


@dataclass
class Header:
    name: str
    includes: list[str]
    enums: dict[str, dict[str, int]]
    constants: dict[str, int]
    structs: dict[str, Struct]
    functions: list[Function]
    prepared: dict[str, str]  # from each prepared call's type to its struct of pointers


def _struct(name: str, body: str) -> Struct:
    """Clauses belong to the field beside or below them, or to the struct if a blank line follows."""
    struct = Struct(name)
    clauses: list[str] = []
    for line in [*body.splitlines(), ""]:
        if declared := re.search(r"//:(.*?)(?://|$)", line):
            clauses += [clause.strip() for clause in declared[1].split(";")]
        code = line.split("//")[0].strip()
        if member := re.fullmatch(r"(.+) (\w+)(?: = (.+)|\{(.*)\});", code):
            struct.fields.append(Field(member[1], member[2], member[3] or member[4], clauses))
            clauses = []
        elif code:
            raise DeclarationError(f"{name}: `{code}` is not a field with a default")
        elif not line.strip():
            struct.clauses += clauses
            clauses = []
    return struct


def read_header(path: Path) -> Header:
    text = path.read_text()
    code = " ".join(re.sub(r"//.*", "", text).split())
    return Header(
        name=path.stem,
        includes=re.findall(r'#include "ingot/(\w+)\.h"', text),
        enums={
            name: {enumerator: int(value) for enumerator, value in re.findall(r"(\w+) = (\d+)", body)}
            for name, body in re.findall(r"enum class (\w+) \{(.*?)\}", code)
        },
        constants={name: int(value) for name, value in re.findall(r"kStatus(\w+) = (\d+);", code)},
        structs={
            name: _struct(name, body) for name, body in re.findall(r"^struct (\w+) \{\n(.*?)^\};", text, re.M | re.S)
        },
        functions=[
            Function(result, name, re.findall(r"(?:const )?([\w:]+)&? (\w+)(?: = \{\})?(?:,|$)", parameters))
            for result, name, parameters in re.findall(r"INGOT_API ([\w:]+) (\w+)\( ?(.*?)\);", code)
        ],
        prepared=dict(re.findall(r"using (\w+) = Prepared<(\w+)>;", code)),
    )
