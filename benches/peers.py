"""Other libraries' matmuls on CUDA, and a clock that treats them as `tilemul bench` treats its own."""

import functools
import statistics
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

Call: TypeAlias = Callable[[], object]
Linear: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

ROTATION_BYTES = 300e6
MOST_SETS = 48
WARM_UP_REPLAYS = 3
REPLAYS = 15
FP8_BLOCK = 128


def sets_for(input_bytes: float) -> int:
    """How many sets of inputs the calls rotate over, so that they read memory and not a cache."""
    return min(max(round(ROTATION_BYTES / input_bytes + 0.5), 2), MOST_SETS)


@functools.cache
def first_capture() -> tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]:
    """All graphs share this one's stream and memory, which would take longer to allocate than they do to time."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        torch.zeros(1, device="cuda")
    return stream, graph


@torch.no_grad()
def microseconds(calls: Sequence[Call]) -> float:
    """The time of one call, as the median over replays of a graph that holds them all."""
    (stream, first), graph = first_capture(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    # Compiling and growing a workspace must be over before the capture, and on its stream.
    with torch.cuda.stream(stream):
        for call in calls:
            call()
        graph.capture_begin(first.pool())
        for call in calls:
            call()
        graph.capture_end()
    stream.synchronize()

    def replay() -> float:
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        before.record()
        graph.replay()
        after.record()
        torch.cuda.synchronize()
        return float(before.elapsed_time(after))

    for _ in range(WARM_UP_REPLAYS):
        replay()
    return 1e3 * statistics.median(replay() for _ in range(REPLAYS)) / len(calls)


def normal(rows: int, cols: int) -> torch.Tensor:
    return torch.randn(rows, cols, device="cuda", dtype=torch.bfloat16)


def cublas_bf16(weight: torch.Tensor) -> Linear:
    return lambda x: torch.nn.functional.linear(x, weight)


def cublas_block_fp8(weight: torch.Tensor) -> Linear:
    """For e4m3 activations. The values of the scales don't change the time."""
    codes, groups = weight.to(torch.float8_e4m3fn), weight.shape[1] // FP8_BLOCK
    weight_scales = torch.rand(weight.shape[0] // FP8_BLOCK, groups, device="cuda")
    input_scales: dict[int, torch.Tensor] = {}

    def multiply(x: torch.Tensor) -> torch.Tensor:
        if len(x) not in input_scales:
            input_scales[len(x)] = torch.rand(groups, len(x), device="cuda").T
        return torch._scaled_mm(x, codes.T, input_scales[len(x)], weight_scales.T, out_dtype=torch.bfloat16)

    return multiply


def humming_int4(weight: torch.Tensor) -> Linear:
    from humming.layer import HummingLayer

    config = {"dtype": "int4", "group_size": 128}
    layer = HummingLayer(shape_n=weight.shape[0], shape_k=weight.shape[1], weight_config=config).cuda()
    layer.load_from_unquantized(weight)
    layer.transform()
    return lambda x: layer(x)
