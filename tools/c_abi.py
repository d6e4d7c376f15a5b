"""Compares the C API's functions, structs and constants with their list. Run it to add new ones to the list."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIST = ROOT / "tests/api/c_abi.txt"
HEADING = "# The C API on 64-bit Linux. tools/c_abi.py adds to this list; nothing else may change in it.\n"

# Such as {"field ingot_counters.hits": "8 uint64_t", "struct ingot_counters": "80"}.
Facts = dict[str, str]


def _output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def parse(text: str) -> Facts:
    return dict(line.split(": ", 1) for line in text.splitlines() if not line.startswith("#"))


def _printing_statements(declarations: str) -> list[str]:
    statements = []
    for body, struct in re.findall(
        r"typedef struct \w+ \{(.*?)\} (ingot_\w+); (?=typedef|enum|struct|API|$)", declarations
    ):
        statements.append(f'printf("struct {struct}: %zu\\n", sizeof({struct}));')
        for kind, name, extent in re.findall(r"((?:union \{.*?\}|[^;])+?) ?\b(\w+)((?:\[\w+\])*); ", body):
            line = f"field {struct}.{name}: %zu {kind.strip()}{extent}"
            statements.append(f'printf("{line}\\n", offsetof({struct}, {name}));')
    for name in re.findall(r"\b(INGOT_\w+)(?: =|,| \})", declarations):
        statements.append(f'printf("constant {name}: %d\\n", {name});')
    for line in re.findall(r"typedef (?!struct)[^;]*?\bingot_[^;]*", declarations):
        name = re.findall(r"ingot_\w+", line)[0]
        without_parameter_names = re.sub(r" \w+(?=,|\)$)", "", line)
        statements.append(f'puts("type {name}: {without_parameter_names}");')
    return statements


def observe(include: Path, library: Path) -> Facts:
    """The layouts that a C compiler gives the headers, and the prototype of each function that the library exports."""
    preprocessed = _output_of("gcc", "-E", "-P", f"-I{include}", include / "ingot/c_api.h")
    declarations = " ".join(re.sub(r"__attribute__\(\(visibility\S*", "API", preprocessed).split()) + " "
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        main = "\n".join(_printing_statements(declarations))
        (folder / "abi.c").write_text(f"#include <stdio.h>\n#include <ingot/c_api.h>\nint main(void) {{{main}}}")
        _output_of("gcc", f"-I{include}", "-aux-info", folder / "prototypes", folder / "abi.c", "-o", folder / "abi")
        facts = parse(_output_of(folder / "abi"))
        prototypes = re.findall(r"extern (.*?) ?(ingot_\w+) (\(.*\));", (folder / "prototypes").read_text())
    types = {name: f"{result} {parameters}" for result, name, parameters in prototypes}
    for name, version in re.findall(r" (ingot_\w+)@@(\w+)", _output_of("nm", "-D", "--defined-only", library)):
        facts[f"function {name}"] = f"{version} {types.get(name, 'undeclared')}"
    return facts


def breaks(listed: Facts, present: Facts) -> list[str]:
    """The differences that would break a program built against the list."""

    def may_grow(struct: str) -> bool:
        return f"field {struct}.struct_size" in listed

    found = []
    for key, was in listed.items():
        kind, name = key.split()
        now = present.get(key)
        if now != was and not (now and kind == "struct" and may_grow(name) and int(now) > int(was)):
            found.append(f"{key} was {was}, and is {now or 'gone'}")
    for key in present.keys() - listed.keys():
        struct = key.split()[1].split(".")[0]
        size = listed.get(f"struct {struct}")
        # An older program may have left anything in what was padding.
        if key.startswith("field") and size and int(present[key].split()[0]) < int(size):
            found.append(f"{key} lies within the {size} bytes that the struct had")
    return found


def main() -> None:
    present = observe(ROOT / "runtime/include", ROOT / "build/lib/libingot.so")
    if found := breaks(parse(LIST.read_text()), present):
        sys.exit("\n".join(found))
    LIST.write_text(HEADING + "".join(f"{key}: {value}\n" for key, value in present.items()))


if __name__ == "__main__":
    main()
