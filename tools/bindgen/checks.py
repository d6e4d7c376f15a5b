"""Writes runtime/ops/declarations.gen.*: each call's checks and operands."""

from calls import Api, Call, Leaf, Operand


def _listed(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} or {names[-1]}"


def _value_checks(call: Call) -> list[str]:
    strides = {stride.code for operand in call.operands for stride in operand.strides}
    lines = []
    for leaf in call.values:
        if leaf.enum:
            mask = sum(1 << leaf.enum[name] for name in leaf.choices)
            stated = [name for name in leaf.choices if name != "unstated"]
            lines.append(f'check_choice("{leaf.name}", {leaf.code}, {mask:#x}, "{_listed(stated)}");')
        elif leaf.range and leaf.code not in strides:
            lines.append(f'check_range("{leaf.name}", {leaf.code}, {", ".join(leaf.range)});')
    return lines


def _stride(leaf: Leaf) -> str:
    limit = leaf.range[1] if leaf.range else "0"
    return f'{{"{leaf.name}", &{leaf.code}, {limit}, {str(leaf.name.endswith("_bytes")).lower()}}}'


def _operand(operand: Operand) -> str:
    rank = len(operand.sizes)
    shape = ["1"] * (3 - rank) + operand.sizes
    if operand.guard:
        shape[0] = f"{operand.guard} ? {shape[0]} : 1"
    aliases = "{" + ", ".join(f'"{name}"' for name in operand.aliases) + "}"
    if when := operand.code("aliases", 2):
        aliases = f"{when} ? Aliases{aliases} : Aliases{{}}"
    # A single stride is that of the rows; two are those of the groups and of the rows.
    strides = ("row",) if len(operand.strides) == 1 else ("group", "row", "column")
    fields = {
        "name": f'"{operand.leaf.name}"',
        "data": operand.leaf.code,
        "type": f"number_of({operand.type})",
        "shape": f"{{{', '.join(shape)}}}",
        "rank": f"{operand.guard} ? 3 : 2" if operand.guard else str(rank),
        "meaning": operand.meaning,
        "alignment": operand.code("aligned"),
        "row_alignment": operand.code("rows_aligned"),
        **{f"{name}_stride": _stride(leaf) for name, leaf in zip(strides, operand.strides, strict=False)},
        "layout": f"&{operand.layout.code}" if operand.layout else "",
        "written": operand.written,
        "optional": operand.code("optional") or ("true" if "optional" in operand.found else ""),
        "used": operand.code("only"),
        "condition": operand.condition and f'"{operand.condition}"',
        "aliases": aliases if operand.aliases else "",
    }
    return "{" + ", ".join(f".{name} = {value}" for name, value in fields.items() if value) + "},"


def _functions(call: Call) -> dict[str, list[str]]:
    operands = [f"    {_operand(each)}" for each in call.operands]
    functions = {
        f"void check_values([[maybe_unused]] const {call.args}& args)": _value_checks(call),
        f"Operands<{len(operands)}> operands_of({call.args}& args)": [
            f"return {{{call.empty}, {{{{",
            *operands,
            "}}};",
        ],
    }
    if call.pointers:
        functions[f"void replace(const {call.pointers}& pointers, {call.args}& args)"] = [
            f"if (pointers.{given.name} != nullptr) {leaf.code} = pointers.{given.name};"
            if given.type.endswith("*")
            else f'replace("{leaf.name}", pointers.{given.name}, {leaf.code.removesuffix(".value")});'
            for given, leaf in call.replaced
        ]
    return functions


def files(api: Api) -> dict[str, list[str]]:
    functions = {head: body for call in api.calls for head, body in _functions(call).items()}
    start, end = ["", "namespace ingot::ops {", ""], ["", "}  // namespace ingot::ops"]
    heads = [head.replace("[[maybe_unused]] ", "") + ";" for head in functions]
    bodies = [line for head, body in functions.items() for line in (f"{head} {{", *(f"  {each}" for each in body), "}")]
    includes = ['#include "ingot/ingot.h"', '#include "runtime/ops/operands.h"']
    return {
        "runtime/ops/declarations.gen.h": ["#pragma once", "", *includes, *start, *heads, *end],
        "runtime/ops/declarations.gen.cpp": ['#include "runtime/ops/declarations.gen.h"', *start, *bodies, *end],
    }
