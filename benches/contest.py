"""Times one weight beside the best peer for its pair of formats, at several M."""

import functools
from collections.abc import Iterator

import peers
import torch

import tilemul

DEVICE = torch.cuda.get_device_name()
# For each pair: the peer, the bytes of a weight, and the type of the peer's activations.
PEERS = {
    "bf16:bf16": (peers.cublas_bf16, 2.0, torch.bfloat16),
    "e4m3-g128:e4m3-128x128": (peers.cublas_block_fp8, 1.0, torch.float8_e4m3fn),
    "bf16:int4-g128": (peers.humming_int4, 0.5, torch.bfloat16),
}
TOLERANCE = 1 / 64


def check(x: tilemul.Quantized, weight: tilemul.Quantized | tilemul.Prepared, values: torch.Tensor) -> None:
    expected = tilemul.dequantize(x, torch.bfloat16) @ values.T
    error = (tilemul.matmul(x, weight, dtype=torch.bfloat16) - expected).abs().max() / expected.abs().max()
    if not error < TOLERANCE:
        raise ArithmeticError(f"a result at M = {len(expected)} is off by {error:.3f} of the largest")


def times(pair: str, heights: list[int], n: int, k: int) -> Iterator[tuple[float, float]]:
    """Our microseconds and the peer's, for each of `heights`."""
    (a, b), (peer, weight_bytes, dtype) = pair.split(":"), PEERS[pair]
    is_fp8 = dtype == torch.float8_e4m3fn
    count = peers.sets_for(n * k * weight_bytes)
    stored = [tilemul.quantize(peers.normal(n, k), b, check=False) for _ in range(count)]
    # `prepare` expects 16-bit activations, and fp8 ones take the weight as it is stored.
    weights = [weight if is_fp8 else tilemul.prepare(weight) for weight in stored]
    linears = [peer(peers.normal(n, k)) for _ in range(count)]
    values = tilemul.dequantize(stored[0], torch.bfloat16)
    multiply = functools.partial(tilemul.matmul, dtype=torch.bfloat16)
    for m in heights:
        sets = range(peers.sets_for((m * dtype.itemsize + n * weight_bytes) * k))
        inputs = [tilemul.quantize(peers.normal(m, k), a, check=False) for _ in sets]
        check(inputs[0], weights[0], values)
        ours = [functools.partial(multiply, inputs[index], weights[index]) for index in sets]
        # cuBLAS wants the scales of whole fours of rows.
        rows = m + -m % 4 if is_fp8 else m
        theirs = [functools.partial(linears[index], peers.normal(rows, k).to(dtype)) for index in sets]
        if m == heights[0]:
            # The first time after a pause is about a tenth too long.
            peers.microseconds(ours + theirs)
        yield peers.microseconds(ours), peers.microseconds(theirs)
