#!/usr/bin/env python3
"""Draws speed against M. It needs matplotlib.

tilemul bench --json $(docs/chart.py) > times.json
docs/chart.py times.json docs/speed.svg
"""

import json
import sys

PAIRS = ["bf16:bf16", "e4m3-g128:e4m3-128x128", "bf16:int4-g128"]
WEIGHT = "8192x8192"
ROWS = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]


def case(pair: str, rows: int) -> str:
    return f"{pair}:{rows}x{WEIGHT}"


def draw(times: str, picture: str) -> None:
    from matplotlib import pyplot

    with open(times) as file:
        results = {result["case"]: result for result in json.load(file)}
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilemul"})
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for panel, key, label in zip(panels, ["micros", "tera_operations_per_second"], ["µs a call", "TOP/s"]):
        for pair in PAIRS:
            panel.plot(ROWS, [results[case(pair, rows)][key] for rows in ROWS], marker="o", label=pair)
        panel.set_xscale("log", base=2)
        panel.set_xticks(ROWS[::2], [str(rows) for rows in ROWS[::2]])
        panel.set(xlabel="M", ylabel=label)
        panel.grid(alpha=0.3)
    panels[0].set_yscale("log")
    panels[0].yaxis.set_major_formatter("{x:g}")
    panels[0].legend()
    figure.suptitle(f"N x K = {WEIGHT}, on an {results[case(PAIRS[0], 1)]['device']}")
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(*(case(pair, rows) for pair in PAIRS for rows in ROWS))
    elif len(sys.argv) == 3:
        draw(sys.argv[1], sys.argv[2])
    else:
        sys.exit(__doc__)
