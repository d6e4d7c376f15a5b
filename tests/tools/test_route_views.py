"""`ingot routes diff` and `ingot routes dump --html`."""

from html.parser import HTMLParser

DIFF = "routes", "diff", "--arch", "sm_90"


def sampling_table(ingot, name, last, **rule):
    few = {"id": "few", "when": {"batch": {"max": last}}, "use": ["probs_four"]} | rule
    return ingot.write(name, {"schema": 1, "op": "sampling", "rules": [few, {"id": "rest", "use": ["probs_pair"]}]})


def sampling_shapes(ingot, *batches):
    shapes = [{"op": "sampling", "input": "probs", "batch": batch, "vocab": 32000} for batch in batches]
    return "--shapes", ingot.write("shapes.json", shapes)


def test_a_diff_shows_the_ends_of_a_range_that_moves_between_the_given_shapes(ingot):
    old, new = sampling_table(ingot, "old.json", 20), sampling_table(ingot, "new.json", 30)
    shapes = sampling_shapes(ingot, 1, 100)
    moves = ingot.json(*DIFF, old, new, *shapes)["moves"]
    assert [move["shape"] for move in moves] == [f"input=probs batch={batch} vocab=32000" for batch in (21, 30)]
    assert {(m["old"], m["old_rule"], m["new"], m["new_rule"]) for m in moves} == {
        ("probs_pair", "rest", "probs_four", "few")
    }
    assert "0 of 4 shapes move" in ingot(*DIFF, old, old, *shapes).stdout


def test_a_diff_from_the_built_in_table_covers_launch_shapes_and_only_the_device_named(ingot):
    rule = {"id": "mine", "env": {"device": ["sm_100"]}, "when": {"tokens": {"max": 1}}, "use": ["320x3"]}
    new = ingot.write("new.json", {"schema": 1, "op": "allreduce_fusion", "rules": [], "launch_rules": [rule]})
    moves = ingot.json("routes", "diff", "built-in", new)["moves"]
    assert {(m["arch"], m["new"], m["new_rule"]) for m in moves} == {("sm_100", "oneshot_bf16@320x3", "mine")}
    assert "fp4_w8_t1" in [move["shape"] for move in moves]


def test_a_diff_keeps_a_grouped_gemms_padding_as_it_moves_the_hint(ingot):
    layer = {"op": "grouped_fp8_gemm", "n": 512, "k": 4096, "groups": 8}
    shapes = ingot.write("shapes.json", [layer | {"m": rows + 1016, "valid_rows": rows} for rows in (8, 8000)])
    new = ingot.table(
        "new.json", {"id": "a", "when": {"valid_rows": {"min": 3000, "max": 5000}}, "use": ["few_rows_n128"]}
    )
    moved = [move["shape"] for move in ingot.json(*DIFF, "built-in", new, "--shapes", shapes)["moves"]]
    assert "m=4016 n=512 k=4096 groups=8 valid_rows=3000" in moved


def test_a_diff_moves_a_masked_gemm_by_whole_groups_and_ignores_the_servers_tables(ingot):
    layer = {"op": "grouped_fp8_gemm", "n": 512, "k": 4096, "groups": 96, "layout": "masked"}
    shapes = ingot.write("shapes.json", [layer | {"m": 96 * rows} for rows in (4, 1024)])
    rest = {"id": "rest", "use": ["many_rows"]}
    old = ingot.table("old.json", rest)
    new = ingot.table(
        "new.json", {"id": "a", "when": {"m": {"min": 3000, "max": 9000}}, "use": ["few_rows_n128"]}, rest
    )
    moves = ingot.json(*DIFF, old, new, "--shapes", shapes, INGOT_ROUTES=new)["moves"]
    assert {move["shape"].split()[0] for move in moves} == {"m=3072", "m=8928"}


def test_a_diff_names_a_table_that_is_missing(ingot):
    assert "absent.json" in ingot(*DIFF, "built-in", "absent.json", status=2).stderr
    ingot(*DIFF, "built-in", status=2)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, name):
        return {value for key, value in self.attributes if key == name}


def test_the_page_has_every_rule_and_links_only_to_itself(ingot):
    page = Page(ingot("routes", "dump", "--html").stdout)
    for table in ingot.json("routes", "dump")["tables"]:
        assert {rule["id"] for rule in table["rules"] + table.get("launch_rules", [])} <= set(page.texts)
    assert "rect" in page.tags and not page.tags & {"script", "link", "img", "iframe"}
    assert page.values("href") <= {"#" + anchor for anchor in page.values("id")} and not page.values("src")


def test_a_map_has_a_rules_exact_range_and_text_from_tables_stays_text(ingot):
    markup = "</title></svg><script>'\"&amp;</script>"
    evidence = {"kind": "measured", "gpu": markup, "note": markup, "times": [{"shape": markup, "us": {markup: 1}}]}
    table = sampling_table(ingot, "<u>.json", 21, id=markup, evidence=evidence)
    options = "--html", "--arch", "sm_90", "--op", "sampling", "--routes", table
    page = Page(ingot("routes", "dump", *options, *sampling_shapes(ingot, 100)).stdout)
    assert not page.tags & {"script", "u"}
    assert {f"batch 1 to 21: probs_four, by {markup}", "batch 22 to 256: probs_pair, by rest"} <= set(page.texts)
    assert {markup, f"{markup}: {markup} 1 us"} <= set(page.texts)
