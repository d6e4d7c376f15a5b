"""Prints a shape file of calls that servers of public models make. See docs/routes.md."""

import argparse
import itertools
import json
from random import Random

from calls import DRAW


def main() -> None:
    parser = argparse.ArgumentParser(prog="model_shapes", description=__doc__)
    parser.add_argument("op", choices=DRAW)
    parser.add_argument("count", type=int, help="a longer list has all the shapes of a shorter one")
    parser.add_argument("--held-out", action="store_true", help="of the models that are kept for audits")
    arguments = parser.parse_args()
    if arguments.count < 1:
        parser.error(f"count must be at least 1, not {arguments.count}")

    random = Random(f"{arguments.op} {arguments.held_out}")
    drawn = (DRAW[arguments.op](random, arguments.held_out) for _ in itertools.count())
    shapes = itertools.islice(filter(None, drawn), arguments.count)
    # The benchmark keeps the rows of one vocabulary, which take long to make.
    for shape in sorted(shapes, key=lambda shape: shape.get("vocab", 0)):
        print(json.dumps({"op": arguments.op, **shape}))


if __name__ == "__main__":
    main()
