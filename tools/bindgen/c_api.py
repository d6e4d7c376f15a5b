"""Writes the C headers of the calls, and the functions behind them."""

import re
import textwrap
from pathlib import Path

from calls import Api, Leaf
from headers import DeclarationError, Function, Header
from names import C_NESTED, C_OPTIONAL, c_enumerator, c_struct, snake_case

_SIZES = {"int32_t": 4, "float": 4, "ingot_random_state": 24}
_NEVER_GROWS = "RandomState"  # since it lies inside other structs
_TARGETS = {
    "Runtime": (["ingot_runtime* runtime", "int32_t device"], "runtime_of(runtime)", "device"),
    "Communicator": (["const ingot_communicator* communicator"], "communicator_of(communicator)", "kCurrentDevice"),
}


def _c_type(api: Api, kind: str) -> str:
    if kind in api.enums or kind in ("bool", "int"):
        return "int32_t"
    return C_NESTED.get(kind) or re.sub(r"std::optional<(.+)>", r"\1", kind).replace("std::", "")


class CStruct:
    """Its layout is frozen: the fields of the header as it stands keep their places, and new ones follow."""

    def __init__(self, api: Api, struct: str, header_text: str) -> None:
        self.struct, self.name = struct, c_struct(struct)
        self.leaves = {leaf.flat_name: leaf for leaf in api.leaves(struct, C_NESTED)}
        body = re.search(rf"typedef struct {self.name} \{{(.*?)\}}", header_text, re.S)
        self.fields = {name: kind for kind, name in re.findall(r"^  (.+?) (\w+);", body[1] if body else "", re.M)}
        if struct != _NEVER_GROWS:
            self.fields = {"struct_size": "size_t", **self.fields}
        for name in self.fields.keys() - self.leaves.keys():
            if not re.fullmatch(r"struct_size|reserved\d*|has_\w+", name):
                raise DeclarationError(f"{struct} must keep `{name}`, which C programs may set")
        for name, leaf in self.leaves.items():
            if name not in self.fields:
                self._append(name, leaf, _c_type(api, leaf.type))
        oldest = re.search(r"at least (\d+)", body[1] if body else "")
        self.oldest_size = int(oldest[1]) if oldest else self.size

    def _append(self, name: str, leaf: Leaf, kind: str) -> None:
        """Eight bytes at a time, so that no later field can lie in padding, which older callers leave unset."""
        self.fields[name] = "int64_t" if kind == "int32_t" else kind
        # 0 is the default in C, so a value that can be 0 and has another default needs a flag.
        if leaf.type.startswith("std::optional") or (kind == "float" and leaf.default != "0"):
            self.fields[f"has_{name}"] = "int32_t" if kind == "float" else "int64_t"
        elif kind == "float":
            self.fields[f"reserved{len(self.fields)}"] = "int32_t"

    @property
    def size(self) -> int:
        return sum(_SIZES.get(kind, 8) for kind in self.fields.values())

    def _comment(self, name: str) -> str:
        leaf = self.leaves.get(name)
        if name == "struct_size":
            return f"at least {self.oldest_size}"
        if leaf is None:
            return "must be 0" if name.startswith("reserved") else f"must be set for {name[4:]} to count"
        if leaf.enum:
            zero = next(each for each, value in leaf.enum.items() if value == 0)
            return "" if leaf.default.endswith(zero) else f"0 is {c_enumerator(leaf.type, zero)}"
        if leaf.default not in ("0", "false", "nullptr"):
            return f"{'by default' if f'has_{name}' in self.fields else '0 is'} {leaf.default.rstrip('F')}"
        if leaf.type.startswith("std::optional") and f"has_{name}" not in self.fields:
            return "0 gives none"
        return "on the host; not kept" if leaf.type in C_NESTED and self.fields[name].endswith("*") else ""

    def declaration(self) -> list[str]:
        lines = [f"  {kind} {name}; /* {self._comment(name)} */" for name, kind in self.fields.items()]
        return [f"typedef struct {self.name} {{", *(each.removesuffix(" /*  */") for each in lines), f"}} {self.name};"]

    def _copy(self, name: str, leaf: Leaf) -> str:
        if leaf.type in C_NESTED:
            given = f"if (c.{name} != nullptr) " * (name in C_OPTIONAL)
            return f'{given}{leaf.code} = from_c("{name}", {"" if self.fields[name].endswith("*") else "&"}c.{name});'
        copy = f"convert(c.{name}, {leaf.code});"
        if f"has_{name}" in self.fields:
            return f'if (flagged("{name}", c.{name}, c.has_{name})) {copy}'
        return f"if (c.{name} != 0) {copy}" if self._comment(name).startswith("0") and not leaf.enum else copy

    def conversion(self) -> list[str]:
        fixed = self.struct == _NEVER_GROWS
        body = [
            f'static_assert(sizeof({self.name}) == {self.size}, "it must have no padding");',
            f"const {self.name} c = {'*given' if fixed else f'read_struct(name, given, {self.oldest_size})'};",
            *(f'check_reserved("{name}", c.{name});' for name in self.fields if name.startswith("reserved")),
            f"{self.struct} args;",
            *(self._copy(name, leaf) for name, leaf in self.leaves.items()),
            "return args;",
        ]
        head = f"{self.struct} from_c([[maybe_unused]] const char* name, const {self.name}* given) {{"
        return [head, *(f"  {line}" for line in body), "}"]


def _c_functions(api: Api, function: Function) -> dict[str, str]:
    """From each prototype to its body."""
    parameters: list[str] = []
    arguments: list[str] = []
    device, names = "", ""
    for kind, name in function.parameters:
        if kind in _TARGETS:
            own, argument, device = _TARGETS[kind]
            parameters += [*own, *["struct CUstream_st* stream"] * (function.result == "void")]
        elif kind == "Launch":
            parameters.append("const ingot_launch_options* options")
            argument = f"launch_of({device}, {'stream' if function.result == 'void' else 'nullptr'}, options)"
        elif kind in api.structs:
            parameters.append(f"const {c_struct(kind)}* {name}")
            argument = f'from_c("{name}", {name})'
            renamed = [f'{{"{leaf.name}", "{leaf.flat_name}"}}' for leaf in api.leaves(kind) if "." in leaf.name]
            names = f", {{{', '.join(renamed)}}}" if renamed else ""
        else:
            parameters.append(f"{_c_type(api, kind)} {name}")
            argument = f"static_cast<{kind}>({name})"
        arguments.append(argument)
    call = f"{function.name}({', '.join(arguments)})"
    functions = {}
    if pointers := api.prepared.get(function.result):
        parameters.append("ingot_prepared** prepared")
        call = f"give_prepared(prepared, [&] {{ return {call}; }})"
        launch = f"ingot_launch_{function.name.removeprefix('prepare_')}"
        launch += f"(const ingot_prepared* prepared, struct CUstream_st* stream, const {c_struct(pointers)}* pointers)"
        given = f'pointers != nullptr ? from_c("pointers", pointers) : {pointers}{{}}'
        functions[launch] = f"prepared_as<{function.result}>(prepared).launch(stream, {given})"
    elif function.result != "void":
        result = function.name.split("_")[-1]
        parameters.append(f"int64_t* {result}")
        call = f'give_size("{result}", {result}, [&] {{ return {call}; }})'
    functions = {f"ingot_{function.name}({', '.join(parameters)})": call, **functions}
    return {head: f"return guarded([&] {{ {body}; }}{names});" for head, body in functions.items()}


def _wrapped(line: str) -> list[str]:
    """Breaks it only after commas."""
    lines = textwrap.wrap(re.sub(r"(?<!,) ", "\0", line), 110, subsequent_indent="    ")
    return [each.replace("\0", " ") for each in lines]


def _header(api: Api, header: Header, structs: list[CStruct]) -> list[str]:
    mirrored = {each.name for each in api.headers} | {"communicator"}
    includes = {name for name in header.includes if name in mirrored} | ({"runtime"} if header.functions else set())
    groups = [
        {c_enumerator(enum, name): value for name, value in values.items() if name != "unstated"}
        for enum, values in header.enums.items()
    ] + [{f"INGOT_{snake_case(name).upper()}": value for name, value in header.constants.items()}]
    enums = [f"enum {{ {', '.join(f'{name} = {value}' for name, value in each.items())} }};" for each in groups if each]
    heads = [f"INGOT_API ingot_status {head};" for each in header.functions for head in _c_functions(api, each)]
    parts = [
        [f'#include "ingot/c/{name}.h"' for name in sorted(includes)],
        ["#ifdef __cplusplus", 'extern "C" {', "#endif", "/* NOLINTBEGIN(readability-identifier-naming) */"],
        [line for each in enums for line in _wrapped(each)],
        *(struct.declaration() for struct in structs),
        [line for each in heads for line in _wrapped(each)],
        ["/* NOLINTEND(readability-identifier-naming) */", "#ifdef __cplusplus", "}", "#endif", "", "#endif"],
    ]
    guard = f"INGOT_C_{header.name.upper()}_H_"
    start = [f"/* ingot/{header.name}.h describes these, and ingot/c_api.h the rules of the C API. */"]
    return [*start, f"#ifndef {guard}", f"#define {guard}", *(line for part in parts if part for line in ("", *part))]


def files(api: Api, root: Path) -> dict[str, list[str]]:
    public = {name for call in api.calls for name in (call.args, call.pointers)} | set(C_NESTED)
    made: dict[str, list[str]] = {}
    conversions: list[str] = []
    for header in api.headers:
        path = f"runtime/include/ingot/c/{header.name}.h"
        text = (root / path).read_text() if (root / path).exists() else ""
        structs = [CStruct(api, name, text) for name in header.structs if name in public]
        made[path] = _header(api, header, structs)
        conversions += [line for struct in structs for line in struct.conversion()]
    functions = {head: body for each in api.functions.values() for head, body in _c_functions(api, each).items()}
    made["runtime/api/c_calls.gen.cpp"] = [
        *('#include "runtime/api/c_boundary.h"', "", "namespace ingot::c_api {", "namespace {", ""),
        *conversions,
        *("", "}  // namespace", "}  // namespace ingot::c_api", ""),
        *("using namespace ingot;", "using namespace ingot::c_api;", ""),
        *(line for head, body in functions.items() for line in (f"ingot_status {head} {{", f"  {body}", "}")),
    ]
    return made
