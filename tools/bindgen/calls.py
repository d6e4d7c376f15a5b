"""Turns a struct and its `//:` clauses into a call's values and operands. ingot/ingot.h explains the clauses."""

import itertools
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from headers import DeclarationError, Field, Function, Header, Struct

# The enumerators of `Number`, in runtime/ops/formats.h.
_NUMBERS = {"bf16", "e4m3", "e2m1x2", "bytes", "int32", "int64"}
_POINTEES = {"float": "fp32", "std::uint8_t": "boolean", **{f"std::{n}_t": n for n in ("int32", "uint32", "uint64")}}
# Structs whose fields go by their own names, and fields that go by their struct's.
_UNNAMED = ("act", "edits", "from", "norm", "packed", "pointers", "routed", "router")
_MAIN_FIELDS = ("data", "value")
_CHOICES = r"\w+(?:, \w+)*(?: or \w+)?"


class Api:
    def __init__(self, headers: list[Header]) -> None:
        self.headers = headers
        self.enums = {name: enum for header in headers for name, enum in header.enums.items()}
        self.structs = {name: struct for header in headers for name, struct in header.structs.items()}
        self.prepared = {name: pointers for header in headers for name, pointers in header.prepared.items()}
        self.functions = {function.name: function for header in headers for function in header.functions}
        self.calls = [Call(self, function) for function in self.functions.values() if function.result == "void"]

    def leaves(self, struct: str, whole: Container[str] = ()) -> list["Leaf"]:
        """The fields of a struct, and of those nested in it unless they are to stay `whole`."""
        return list(self._walk(self.structs[struct], (), Scope(None), "", whole))

    def _walk(
        self, struct: Struct, path: tuple[str, ...], scope: "Scope", parameter: str, whole: Container[str]
    ) -> Iterator["Leaf"]:
        scope.define(struct.clauses)
        for member in struct.fields:
            kind = re.sub(r"\bT\b", parameter, member.type)
            name, _, argument = kind.rstrip(">").partition("<")
            if name not in self.structs or name in whole:
                leaf = scope.fields[member.name] = Leaf((*path, member.name), kind, member, scope, self.enums.get(kind))
                yield leaf
                continue
            inner = scope if member.name in _UNNAMED else Scope(scope)
            inner.define(member.clauses)
            for leaf in self._walk(self.structs[name], (*path, member.name), inner, argument, whole):
                if leaf.path[-1] == "value" and member.default:
                    leaf.default = member.default
                yield leaf


class Scope:
    """The names that a struct's expressions may use: its fields and its definitions, and then its parent's."""

    def __init__(self, parent: "Scope | None") -> None:
        self.parent = parent
        self.fields: dict[str, Leaf] = {}
        self.definitions: dict[str, str] = {}

    def define(self, clauses: list[str]) -> None:
        self.definitions |= {found[1]: found[2] for each in clauses if (found := re.fullmatch(r"(\w+) = (.+)", each))}

    def find(self, name: str) -> "Leaf | str | None":
        return self.fields.get(name) or self.definitions.get(name) or (self.parent.find(name) if self.parent else None)

    def code(self, expression: str) -> str:
        """As C++, over a struct named `args`."""
        expression = re.sub(r"2\^(\d+)", lambda power: str(2 ** int(power[1])), expression)
        expression = re.sub(r"ceil\((.+?) / (\w+)\)", r"parts_of(\1, \2)", expression)
        return re.sub(rf"(?<![\w:])([a-z]\w*)(?![\w(:])(?: is (not )?({_CHOICES}))?", self._code_of_name, expression)

    def _code_of_name(self, found: re.Match[str]) -> str:
        name, negated, choices = found.groups()
        meaning = self.find(name)
        if choices:
            if not isinstance(meaning, Leaf):
                raise DeclarationError(f"`{name}` is no field, in `{found[0]}`")
            tests = " || ".join(f"{meaning.code} == {each}" for each in meaning.enumerators(choices))
            return f"!({tests})" if negated else f"({tests})"
        if isinstance(meaning, Leaf):
            return meaning.code
        if meaning is not None:
            code = self.code(meaning)
            return f"({code})" if " " in code else code
        if name not in {*_NUMBERS, "true", "false", "nullptr"}:
            raise DeclarationError(f"`{name}` is neither a field nor defined")
        return f"Number::{name}" if name in _NUMBERS else name

    def variants(self, size: str) -> list[tuple[dict[str, bool], str]]:
        """How a message words a size, under each set of conditions: with definitions in place of their names.

        A definition in parentheses keeps its name.
        """
        size = re.sub(r"^scale_words\((\w+), (.+)\)$", r"\1 is ue8m0 ? ceil(\2 / 512) : ceil(\2 / 128)", size)
        size = re.sub(r"^(\w+) if (.+)", r"\2 ? \1 : ", size)
        if choice := re.fullmatch(r"(.+?) \? (.+?) : (.*)", size):
            condition = self.code(choice[1])
            return [
                ({condition: holds, **conditions}, text)
                for holds, branch in ((True, choice[2]), (False, choice[3]))
                for conditions, text in self.variants(branch)
                if condition != "true" or holds
            ]
        for name in re.findall(r"\w+", size):
            if isinstance(definition := self.find(name), str) and not definition.startswith("("):
                return [
                    (outer | inner, text)
                    for outer, part in self.variants(definition)
                    for inner, text in self.variants(re.sub(rf"\b{name}\b", part, size))
                ]
        return [({}, re.sub(r"^1 \* | / 1$", "", size))]

    def words(self, expression: str) -> str:
        """For a message, with a definition in place of its name."""
        meaning = self.find(expression)
        return self.words(meaning) if isinstance(meaning, str) else expression.replace(" is not ", " is other than ")


@dataclass
class Leaf:
    """A field that is no struct."""

    path: tuple[str, ...]
    type: str
    member: Field
    scope: Scope
    enum: dict[str, int] | None
    default: str = field(init=False)

    def __post_init__(self) -> None:
        self.default = self.member.default or "0"

    @property
    def code(self) -> str:
        return ".".join(("args", *self.path))

    @property
    def _named_path(self) -> tuple[str, ...]:
        path = self.path[len(self.path) > 1 and self.path[0] in _UNNAMED :]
        return path[:-1] if len(path) > 1 and path[-1] in _MAIN_FIELDS else path

    @property
    def flat_name(self) -> str:
        """In C and Python."""
        return "_".join(self._named_path)

    @property
    def name(self) -> str:
        """In errors."""
        return re.sub(r"\.(per_row|words)$", "", ".".join(self._named_path))

    def clause(self, pattern: str) -> re.Match[str] | None:
        return next(filter(None, (re.fullmatch(pattern, each) for each in self.member.clauses)), None)

    def enumerators(self, listed: str) -> list[str]:
        names = re.split(", | or ", listed)
        if not self.enum or set(names) - set(self.enum):
            raise DeclarationError(f"`{self.name}` cannot be {listed}")
        return [f"{self.type}::{name}" for name in names]

    @property
    def choices(self) -> list[str]:
        """The names of the enumerators that it may be."""
        listed = self.clause(_CHOICES)
        return [each.split("::")[1] for each in self.enumerators(listed[0])] if listed else list(self.enum or ())

    @property
    def range(self) -> tuple[str, str, str] | None:
        """The least, the greatest, and what all are multiples of."""
        found = self.clause(r"(\S+)\.\.(.+?)(?: by (\d+))?")
        return (self.scope.code(found[1]), self.scope.code(found[2]), found[3] or "1") if found else None


class Operand:
    _CLAUSES = {
        "array": r"(.*?)\[(.+)\]",
        "aligned": r"aligned (.+)",
        "rows_aligned": r"rows aligned (.+)",
        "strides": r"strides? (.+)",
        "layout": r"layout (\w+)",
        "only": r"only if (.+)",
        "optional": r"optional(?: if (.+))?",
        "written": r"written if (.+)",
        "aliases": r"may be (.+?)(?: if (.+))?",
    }

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.found = {kind: found for kind, pattern in self._CLAUSES.items() if (found := leaf.clause(pattern))}
        if "array" not in self.found or len(self.found) != len(leaf.member.clauses):
            raise DeclarationError(f"`{leaf.name}` needs a shape, and only known clauses, not {leaf.member.clauses}")
        number, shape = self.found["array"].groups()
        pointee = leaf.type.removeprefix("const ").removesuffix("*")
        self.type = leaf.scope.code(number) if number else f"Number::{_POINTEES[pointee]}"
        first, *others = self._sizes = re.split(r", (?![^(]*\))", shape)
        first, _, guard = first.partition(" if ")
        self._guard: str = guard
        self.sizes = [leaf.scope.code(each) for each in (first, *others)]
        self.strides = [self._field(name) for name in self._text("strides").split(", ") if name]
        self.layout = self._field(self._text("layout")) if "layout" in self.found else None

    def _text(self, kind: str, group: int = 1) -> str:
        return (self.found[kind][group] or "") if kind in self.found else ""

    def _field(self, name: str) -> Leaf:
        if not isinstance(found := self.leaf.scope.find(name), Leaf):
            raise DeclarationError(f"`{self.leaf.name}` names `{name}`, which is no field")
        return found

    def code(self, kind: str, group: int = 1) -> str:
        """A clause's expression, or nothing."""
        return self.leaf.scope.code(self._text(kind, group))

    @property
    def guard(self) -> str:
        """When it has its first dimension, or nothing if always."""
        return self.leaf.scope.code(self._guard)

    @property
    def meaning(self) -> str:
        """C++ for the text of its shape, such as "[m, k]"."""
        variants = []
        for parts in itertools.product(*map(self.leaf.scope.variants, self._sizes)):
            conditions = {each for of_part, _ in parts for each in of_part.items()} - {("true", True)}
            if len(dict(conditions)) == len(conditions):
                test = " && ".join(code if holds else f"!({code})" for code, holds in sorted(conditions))
                variants.append((test, f'"[{", ".join(text for _, text in parts if text)}]"'))
        return "".join(f"{test} ? {text} : " for test, text in variants[:-1]) + variants[-1][1]

    @property
    def condition(self) -> str:
        """In words, when it is used, or nothing if always."""
        return "" if self.code("only") == "true" else self.leaf.scope.words(self._text("only"))

    @property
    def aliases(self) -> list[str]:
        return [self._field(name).name for name in self._text("aliases").split(" or ") if name]

    @property
    def written(self) -> str:
        return self.code("written") or str(not self.leaf.type.startswith("const")).lower()


class Call:
    """A function that launches, with its struct of arguments."""

    def __init__(self, api: Api, function: Function) -> None:
        self.name = function.name
        self.target, self.args = (kind for kind, _ in function.parameters[:2])
        self.leaves = api.leaves(self.args)
        self.values = [leaf for leaf in self.leaves if not leaf.type.endswith("*")]
        self.operands = [Operand(leaf) for leaf in self.leaves if leaf.type.endswith("*")]
        for leaf in self.values:
            if len(leaf.member.clauses) != bool(leaf.clause(_CHOICES) if leaf.enum else leaf.range):
                raise DeclarationError(f"`{leaf.name}` has a clause that is not known, in {leaf.member.clauses}")
        self._clauses = api.structs[self.args].clauses
        self.sizing = api.functions.get(f"{self.name}_workspace_bytes")
        prepare = api.functions.get(f"prepare_{self.name}")
        self.pointers = api.prepared[prepare.result] if prepare else None
        by_name = {leaf.flat_name: leaf for leaf in self.leaves}
        # What a prepared launch may replace: each field of `pointers`, with its namesake in `args`.
        self.replaced = [(each, by_name[each.name]) for each in api.leaves(self.pointers)] if self.pointers else []

    @cached_property
    def empty(self) -> str:
        """When it has nothing to do."""
        for clause in self._clauses:
            if clause.startswith("empty if "):
                return self.leaves[0].scope.code(clause.removeprefix("empty if "))
        raise DeclarationError(f"{self.args} must say when it is empty")
