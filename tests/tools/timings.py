import json


def read_timings(path):
    """The rows of a file of schema 2. Each has its heading's "op" and "setting", and a "name", "words" and "us"."""
    rows = []
    for line in map(json.loads, path.read_text().splitlines()):
        if isinstance(line, dict):
            heading = line
            continue
        name, words, times = line
        us = {heading["ids"][int(position)]: each for position, each in times.items()}
        rows.append(
            {"op": heading["op"], "setting": heading["setting"], "name": name, "words": words.split(), "us": us}
        )
    return rows
