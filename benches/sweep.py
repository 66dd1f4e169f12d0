#!/usr/bin/env python3
"""Times the matmuls of three models' layers from M = 1 to 8192, beside the best peer for each pair of formats.

`measure` needs our Python package, PyTorch and Humming, and goes on where an earlier run left TIMES. `judge` lists the
points that trail their peer, and the cliffs. `draw` needs matplotlib.
"""

import argparse
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# N and K of the queries with the keys and values, the output, the gate with the up projection, and the down projection.
MODELS = {
    "Qwen3 4B": [(6144, 2560), (2560, 4096), (19456, 2560), (2560, 9728)],
    "Llama 3 8B": [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)],
    "Qwen3 32B": [(10240, 5120), (5120, 8192), (51200, 5120), (5120, 25600)],
}
BF16, BLOCK_FP8, INT4 = "bf16:bf16", "e4m3-g128:e4m3-128x128", "bf16:int4-g128"
PEERS = {BF16: "cuBLAS", BLOCK_FP8: "cuBLAS", INT4: "Humming"}
ROWS = [1, 4, 16, 32, 64, 128, 200, 256, 512, 700, 1024, 1200, 2048, 2900, 4096, 8192]
LEAST_RATIO = 0.92
MOST_SPEEDUP_WITH_MORE_ROWS = 1.1


class Point(NamedTuple):
    pair: str
    m: int
    n: int
    k: int
    micros: float
    peer_micros: float
    device: str


def case(pair: str, m: int, n: int, k: int) -> str:
    return f"{pair}:{m}x{n}x{k}"


def read(times: Path) -> list[Point]:
    return [Point(**json.loads(line)) for line in times.read_text().splitlines()]


def measure(times: Path, wanted: str) -> None:
    import contest

    times.touch()
    done = {(point.pair, point.n, point.k) for point in read(times)}
    for pair, (n, k) in itertools.product(PEERS, itertools.chain(*MODELS.values())):
        name = f"{pair}:Mx{n}x{k}"
        if (pair, n, k) in done or wanted not in name:
            continue
        print(name, file=sys.stderr)
        results = zip(ROWS, contest.times(pair, ROWS, n, k), strict=True)
        points = [Point(pair, m, n, k, ours, theirs, contest.DEVICE) for m, (ours, theirs) in results]
        with times.open("a") as file:
            file.writelines(json.dumps(point._asdict()) + "\n" for point in points)


def curve(points: list[Point], pair: str, n: int, k: int) -> list[Point]:
    return sorted(point for point in points if (point.pair, point.n, point.k) == (pair, n, k))


def shortfalls(points: list[Point]) -> Iterator[str]:
    for pair, (n, k) in itertools.product(PEERS, itertools.chain(*MODELS.values())):
        measured = curve(points, pair, n, k)
        if not measured:
            yield f"{pair}:Mx{n}x{k} has not been measured"
        for index, point in enumerate(measured):
            name, ratio = case(pair, point.m, n, k), point.peer_micros / point.micros
            slowest = max(measured[: index + 1], key=lambda smaller: smaller.micros)
            if ratio < LEAST_RATIO:
                yield f"{name} has {ratio:.2f} of {PEERS[pair]}'s speed"
            if slowest.micros > MOST_SPEEDUP_WITH_MORE_ROWS * point.micros:
                yield f"{name} is {slowest.micros / point.micros:.2f} times as fast as M = {slowest.m}"


def draw(points: list[Point], picture: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilemul"})
    figure, panels = pyplot.subplots(len(PEERS), len(MODELS), sharex=True, sharey="row", layout="constrained")
    figure.set_size_inches(11, 8)
    for (pair, model), panel in zip(itertools.product(PEERS, MODELS), panels.flat):
        for n, k in MODELS[model]:
            line = curve(points, pair, n, k)
            panel.plot([at.m for at in line], [at.peer_micros / at.micros for at in line], ".-", label=f"{n} x {k}")
        panel.axhline(1, color="black", linewidth=0.8)
        panel.axhline(LEAST_RATIO, color="gray", linewidth=0.8, linestyle="dashed")
        panel.set_xscale("log", base=4)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.set(xlabel="M", ylabel=f"{pair}\nspeed over {PEERS[pair]}'s")
        panel.label_outer()
    for model, panel in zip(MODELS, panels[0]):
        panel.set_title(model)
        panel.legend(title="N x K", fontsize="small")
    figure.suptitle(", ".join(sorted({point.device for point in points})))
    figure.savefig(picture, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["measure", "judge", "draw"])
    parser.add_argument("times", type=Path, metavar="TIMES", help="a file with a line of JSON for each point")
    parser.add_argument("--match", default="", help="measure only the A:B:MxNxK that hold this text")
    parser.add_argument("--picture", type=Path, default="sweep.svg", help="the SVG file to draw")
    arguments = parser.parse_args()
    if arguments.step == "measure":
        measure(arguments.times, arguments.match)
    elif arguments.step == "draw":
        draw(read(arguments.times), arguments.picture)
    else:
        sys.exit("\n".join(shortfalls(read(arguments.times))) or None)


if __name__ == "__main__":
    main()
