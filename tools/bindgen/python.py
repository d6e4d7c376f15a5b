"""Writes both ends of each call from Python: a typed function that packs its arguments, and the C++ that reads them."""

import re
from dataclasses import dataclass

from calls import Api, Call, Leaf, Operand
from names import PYTHON_FALLBACKS, PYTHON_NAMES, PYTHON_PREPARED, PYTHON_SOURCES, python_enumerator


@dataclass
class Parameter:
    name: str
    annotation: str
    schema: str  # its type in the op that `torch.compile` traces
    default: str = ""  # nothing if it is required


def _tensor(name: str, operand: Operand, index: int) -> Parameter:
    schema = f"Tensor(w{index}!)" if operand.written == "true" else "Tensor"
    if name == "workspace" or {"optional", "only"} & operand.found.keys():
        return Parameter(name, "Tensor | None", f"{schema}?", "None")
    return Parameter(name, "Tensor", schema)


def _option(name: str, leaf: Leaf) -> Parameter:
    if leaf.enum:
        names = ", ".join(f'"{python_enumerator(each)}"' for each in leaf.choices if each != "unstated")
        if "unstated" in leaf.choices:
            return Parameter(name, f"Literal[{names}] | None", "str?", "None")
        return Parameter(name, f"Literal[{names}]", "str", f'"{python_enumerator(leaf.default.split("::")[1])}"')
    if leaf.type == "bool":
        return Parameter(name, "bool", "bool", leaf.default.title())
    if leaf.type == "float":
        return Parameter(name, "float", "float", str(float(leaf.default.rstrip("F"))))
    if leaf.type == "std::uint64_t" or leaf.type.startswith("std::optional"):
        return Parameter(name, "int | None", "SymInt?", "None")
    return Parameter(name, "int", "SymInt", leaf.default)


def _solution(leaf: Leaf, operand: Operand, index: int) -> str | None:
    """A statement that sets a field from a tensor's type or shape, if the declaration ties it to one."""
    if operand.type == leaf.code:
        return f"reader.type({index}, {leaf.code}, {{{', '.join(f'{leaf.type}::{each}' for each in leaf.choices)}}});"
    for dimension, code in enumerate(operand.sizes):
        size = f"reader.size({index}, {len(operand.sizes) - dimension})"
        factor, field = r"(\d+|\(.*\? \d+ : \d+\))", re.escape(leaf.code)
        if code == leaf.code and not (dimension == 0 and operand.guard):
            return f"{leaf.code} = {size};"
        if found := re.fullmatch(rf"{factor} \* {field}", code):
            return f"{leaf.code} = {size} / {found[1]};"
        if found := re.fullmatch(rf"{field} / {factor}", code):
            return f"{leaf.code} = {size} * {found[1]};"
    return None


class Binding:
    """A call's arguments are its tensors, the values that no tensor gives, and the launch's options."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._names = PYTHON_NAMES.get(call.name, {})
        self._sources: dict[str, Operand] = {}  # by each field's code
        self._solutions: list[str] = []
        self._fallbacks = PYTHON_FALLBACKS.get(call.name, set())
        for leaf in call.values:
            self._find_source(leaf)
        self.options = [leaf for leaf in call.values if leaf.code not in self._sources or leaf.name in self._fallbacks]
        # The array and the number of a setting or a seed, which Python gives as one argument.
        self._pairs = {
            index: self._index(leaf)
            for index, operand in enumerate(call.operands)
            for leaf in self.options
            if leaf.name == operand.leaf.name
        }
        self.parameters = [
            *(_tensor(self._name(each.leaf.flat_name), each, i) for i, each in enumerate(call.operands)),
            *(_option(self._name(leaf.flat_name), leaf) for leaf in self.options),
            Parameter(self._name("pdl"), "bool | None", "bool?", "False"),
            Parameter("release_early", "bool | None", "bool?", "None"),
            Parameter("max_sms", "int", "int", "0"),
            Parameter("program", "str | None", "str?", "None"),
        ]

    def _name(self, name: str) -> str:
        return self._names.get(name, name)

    def _find_source(self, leaf: Leaf) -> None:
        named = PYTHON_SOURCES.get(self.call.name, {}).get(leaf.flat_name)
        for index, operand in enumerate(self.call.operands):
            if named not in (None, operand.leaf.flat_name):
                continue
            solution = _solution(leaf, operand, index)
            if named or solution or any(leaf is each for each in (operand.layout, *operand.strides)):
                self._sources[leaf.code] = operand
                if leaf.name in self._fallbacks:
                    solution = f"if (reader.given({index})) {solution}"
                self._solutions += [solution] if solution else []
                return

    def _index(self, leaf: Leaf) -> int:
        return [each.code for each in (*(each.leaf for each in self.call.operands), *self.options)].index(leaf.code)

    def _renames(self) -> list[str]:
        """How the runtime's errors read in Python: a field by its other name, or as a property of its tensor."""
        renames = {"pdl": f'"{self._name("pdl")}"'}
        for leaf in self.call.leaves:
            if (source := self._sources.get(leaf.code)) and leaf.name not in self._fallbacks:
                prefix = re.escape(source.leaf.name.removesuffix("scales").rstrip("_."))
                tensor = self._name(source.leaf.name.replace(".", "_"))
                renames[leaf.name] = f'"{tensor}", "{re.sub(rf"^{prefix}[._]", "", leaf.name)}"'
            else:
                renames[leaf.name] = f'"{self._name(leaf.name.replace(".", "_"))}"'
        return [f'{{"{name}", {other}}}' for name, other in renames.items() if other != f'"{name}"']

    def _read_option(self, leaf: Leaf) -> str:
        choices = ", ".join(f'{{"{python_enumerator(each)}", {leaf.type}::{each}}}' for each in leaf.choices)
        read = f'reader.option({self._index(leaf)}, "{leaf.name}", {leaf.code}{f", {{{choices}}}" if choices else ""});'
        arrays = [array for array, number in self._pairs.items() if number == self._index(leaf)]
        return f"if (!reader.given({arrays[0]})) {read}" if arrays else read

    def _tensor_parameter(self, index: int, operand: Operand) -> str:
        may_lack_groups = any(leaf.code == operand.sizes[0] and leaf.default == "1" for leaf in self.call.values)
        flags = not self.parameters[index].default, may_lack_groups, index in self._pairs
        return f'{{"{operand.leaf.name}", {", ".join(str(flag).lower() for flag in flags)}}}'

    def native(self) -> list[str]:
        call, count, renames = self.call, len(self.call.operands), self._renames()
        tensors = ", ".join(self._tensor_parameter(*each) for each in enumerate(call.operands))
        read = [
            *(self._read_option(leaf) for leaf in self.options),
            "adapt(reader, args);",
            *(f"reader.pointer({i}, {each.leaf.code});" for i, each in enumerate(call.operands)),
            # Types come first, since a size may depend on one.
            *sorted(self._solutions, key=lambda each: not each.startswith("reader.type")),
        ]
        lines = [
            f"using Target = {call.target};",
            f"static constexpr std::size_t kArguments = {len(self.parameters)};",
            f"static constexpr std::array<TensorParameter, {count}> kTensors = {{{{{tensors}}}}};",
            f"static constexpr std::array<Rename, {len(renames)}> kRenames = {{{{{', '.join(renames)}}}}};",
            f"static constexpr auto kRun = {call.name};",
            *(f"static void read(Reader& reader, {call.args}& args) {{", *(f"  {each}" for each in read), "}"),
        ]
        if call.sizing:
            size = f"{call.sizing.name}({', '.join(name for _, name in call.sizing.parameters)})"
            if "runtime" in size:
                size = f"without_gil([&] {{ return {size}; }})"
            given = f"[[maybe_unused]] Runtime& runtime, const {call.args}& args, [[maybe_unused]] const Launch& launch"
            lines.append(f"static std::int64_t workspace_bytes({given}) {{ return {size}; }}")
        if call.name in PYTHON_PREPARED:
            replaced = [
                f'  reader.replacement({self._index(leaf)}, "{leaf.name}", pointers.{given.name});'
                for given, leaf in call.replaced
            ]
            lines += [f"using Pointers = {call.pointers};", f"static constexpr auto kPrepare = prepare_{call.name};"]
            lines += ["static void read(Reader& reader, Pointers& pointers) {", *replaced, "}"]
        return ["template <>", f"struct Binding<{call.args}> {{", *(f"  {each}" for each in lines), "};"]

    def functions(self) -> list[str]:
        name = self.call.name
        names = [self.parameters[self._pairs.get(i, i)].name for i in range(len(self.parameters))]
        taken = [
            f"{each.name}: {'Tensor | ' * (i in self._pairs.values())}{each.annotation} = {each.default}".rstrip(" =")
            for i, each in sorted(enumerate(self.parameters), key=lambda pair: bool(pair[1].default))
            if i not in self._pairs
        ]
        lines = [f"def {name}({', '.join(taken)}) -> Arguments:", f"    return {', '.join(names)}"]
        if name in PYTHON_PREPARED:
            replaced = [self.parameters[self._index(leaf)] for _, leaf in self.call.replaced]
            given = ", ".join(f"{each.name}: {each.annotation.split()[0]} | None = None" for each in replaced)
            values = ", ".join(each.name if each in replaced else "None" for each in self.parameters)
            lines += [f"def {name}_replacements({given}) -> Arguments:", f"    return {values}"]
        return lines


def files(api: Api) -> dict[str, list[str]]:
    bindings = [Binding(call) for call in api.calls]
    schemas = [
        f'    "{each.call.name}": {{{", ".join(f"{p.name!r}: {p.schema!r}" for p in each.parameters)}}},'
        for each in bindings
    ]
    return {
        "runtime/python/native/calls.gen.cpp": [
            *('#include "runtime/python/native/call.h"', "", "namespace ingot::python {", ""),
            *(line for each in bindings for line in each.native()),
            *("", "void bind_calls(nb::dict& calls) {"),
            *(f'  calls["{each.call.name}"] = call_of<{each.call.args}>();' for each in bindings),
            *("}", "", "}  // namespace ingot::python"),
        ],
        "runtime/python/ingot_kernels/_arguments.py": [
            '"""Each call\'s arguments, in the order that the extension and `torch.compile` take them."""',
            *("from __future__ import annotations", "", "from typing import TYPE_CHECKING, Any, Literal", ""),
            *("if TYPE_CHECKING:", "    from torch import Tensor", "", "Arguments = tuple[Any, ...]", ""),
            *("SCHEMAS = {", *schemas, "}"),
            *(line for each in bindings for line in each.functions()),
        ],
    }
