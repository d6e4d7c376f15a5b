"""Files that are hard on the command, or on whoever reads its output."""

import json
import re
import resource

TEXT = "a\x1b[2J\nforged\x9b\x7f\u202e"
SHAPE = {"op": "grouped_fp8_gemm", "m": 256, "n": 512, "k": 512, "groups": 2}


def test_no_control_character_of_a_file_reaches_the_output(ingot):
    evidence = {"kind": "measured", "note": TEXT, "gpu": TEXT, "times": [{"shape": TEXT, "us": {TEXT: 1}}]}
    rule = {"id": TEXT, "use": ["many_rows"], "evidence": evidence}
    table = ingot.table(TEXT, {**rule, "id": TEXT + "2", "when": {"n": {"max": 128}}}, rule)
    shadowed = ingot.table("shadowed.json", rule, {**rule, "id": "second"})
    shapes = ingot.write("shapes.json", {**SHAPE, "name": TEXT})
    where = "--arch", "sm_90", "--op", SHAPE["op"]
    for status, *command in (
        (0, "routes", "dump", "--routes", table, *where),
        (0, "routes", "dump", "--routes", table, *where, "--json"),
        (0, "routes", "dump", "--routes", table, *where, "--html", "--shapes", shapes),
        (0, "routes", "explain", "--routes", table, *where, "m=256", "n=512", "k=512", "groups=2"),
        (0, "routes", "diff", "built-in", table, *where, "--shapes", shapes),
        (0, "doctor", "--routes", table),
        (1, "routes", "check", shadowed),
        (2, "routes", "dump", "--routes", ingot.table("twice.json", rule, rule)),
        (2, "prewarm", *where, "--shapes", ingot.write("key.json", {**SHAPE, TEXT: 1})),
        (2, "prewarm", *where, "--shapes", ingot.write("value.json", {**SHAPE, "layout": TEXT})),
    ):
        result = ingot(*command, status=status)
        output = result.stdout + result.stderr
        assert "\\nforged" in output, command
        assert not re.search("[\x1b\x9b\x7f\u202e]|\nforged", output), command
    assert ingot.json("routes", "dump", "--routes", table, *where)["tables"][0]["rules"][1]["id"] == TEXT


def test_the_time_of_a_diff_is_in_proportion_to_the_shapes(ingot):
    def cpu_seconds(count):
        lines = (
            json.dumps({"op": "sampling", "input": "probs", "batch": 1, "vocab": 1000, "name": str(i)})
            for i in range(count)
        )
        shapes = ingot.write("shapes.jsonl", "\n".join(lines))
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        assert (
            ingot.json("routes", "diff", "built-in", "built-in", "--arch", "sm_90", "--shapes", shapes)["compared"]
            == count
        )
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    assert cpu_seconds(16000) < 2 * 8 * cpu_seconds(2000)
