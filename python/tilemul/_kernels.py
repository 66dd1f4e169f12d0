"""Each op on flat arguments, as PyTorch's dispatcher takes them.

A kernel allocates its results and has `native` fill them. With a `native` that does nothing, it is its own fake kernel.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from . import _native
from ._arrays import Array, DType, empty, is_tensor
from ._tensors import empty_planes, logical_shape

Result = TypeVar("Result")

SCHEMAS: dict[Callable[..., Any], str] = {}

through_torch: Callable[..., Any] | None = None
"""What `call` becomes for tensors. Importing `tilemul.torch` sets it."""

torch_layer: Callable[..., Any] | None = None
"""A short cut for the matmul that takes most of a model's time on the host. Importing `tilemul.torch` sets it."""


def call(kernel: Callable[..., Result], inputs: Sequence[Array | None], *arguments: Any) -> Result:
    """Runs `kernel`. `inputs` has an array of each of its tensors, and the first decides the kind of the results."""
    if not is_tensor(inputs[0]):
        return kernel(_native, *arguments)
    if through_torch is None:
        from . import torch  # noqa: F401
    assert through_torch is not None
    result: Result = through_torch(kernel, inputs, arguments)
    return result


def _operand(name: str) -> str:
    return f"Tensor[] {name}, str {name}_layout, SymInt[] {name}_shape"


_ROUTING = "Tensor indices, bool by_offsets, Tensor? weights, Tensor? expert_map"
_OP = "str op, bool interleaved, float? limit, float? alpha"


def quantize(native: Any, x: Array, format: str, check: bool) -> list[Array]:
    planes = empty_planes(x, format, x.shape)
    native.quantize((planes, format, x.shape), x, check)
    return planes


SCHEMAS[quantize] = "(Tensor x, str format, bool check) -> Tensor[]"


def dequantize(native: Any, x: list[Array], layout: str, shape: list[int], dtype: DType) -> Array:
    out = empty(x[0], logical_shape(layout, shape), dtype)
    native.dequantize(out, (x, layout, shape))
    return out


SCHEMAS[dequantize] = f"({_operand('x')}, ScalarType dtype) -> Tensor"


def cast_shape(shape: Sequence[int], op: str) -> list[int]:
    is_halved = op.lower().endswith("glu") and not op.lower().startswith("d")
    return [*shape[:-1], shape[-1] // 2] if is_halved else list(shape)


def cast(
    native: Any,
    x: Array,
    grad: Array | None,
    format: str,
    col_format: str,
    axes: str,
    rule: str,
    dbias: bool,
    amax: bool,
    *op: Any,
) -> tuple[list[Array], list[Array], list[Array], list[Array]]:
    shape = cast_shape(x.shape, op[0])
    row = empty_planes(x, format, shape) if axes != "col" else []
    col = empty_planes(x, col_format, shape) if axes != "row" else []
    sums = [empty(x, [*shape[:-2], 1, shape[-1]], x.dtype)] if dbias else []
    peak = [empty(x, [*shape[:-2], 1, 1], "float32")] if amax else []
    sides = (row, format, shape) if row else None, (col, col_format, shape) if col else None
    native.cast((*sides, sums[0] if dbias else None, peak[0] if amax else None), x, grad, format, op, axes, rule)
    return row, col, sums, peak


SCHEMAS[cast] = (
    f"(Tensor x, Tensor? grad, str format, str col_format, str axes, str rule, bool dbias, bool amax, {_OP})"
    " -> (Tensor[], Tensor[], Tensor[], Tensor[])"
)


def matmul(
    native: Any,
    x: list[Array],
    x_layout: str,
    x_shape: list[int],
    weight: list[Array],
    weight_layout: str,
    weight_shape: list[int],
    bias: Array | None,
    alpha: float,
    activation: str | None,
    shape: list[int],
    dtype: DType,
) -> Array:
    out = empty(x[0], shape, dtype)
    native.matmul(out, (x, x_layout, x_shape), (weight, weight_layout, weight_shape), bias, alpha, activation)
    return out


_RESULT = "SymInt[] shape, ScalarType dtype) -> Tensor"
SCHEMAS[matmul] = f"({_operand('x')}, {_operand('weight')}, Tensor? bias, float alpha, str? activation, {_RESULT}"


def routed_matmul(native: Any, *arguments: Any) -> Array:
    x, stack, routing, (bias, shape, dtype) = arguments[:3], arguments[3:6], arguments[6:10], arguments[10:]
    out = empty(x[0][0], shape, dtype)
    native.routed_matmul(out, x, stack, routing, bias)
    return out


SCHEMAS[routed_matmul] = f"({_operand('x')}, {_operand('experts')}, {_ROUTING}, Tensor? bias, {_RESULT}"


def experts(native: Any, *arguments: Any) -> Array:
    x, weights, biases = arguments[:3], (arguments[3:6], arguments[6:9]), arguments[9:11]
    routing, gate, (shape, dtype) = arguments[11:15], arguments[15:19], arguments[19:]
    out = empty(x[0][0], shape, dtype)
    native.experts(out, x, weights, biases, routing, gate)
    return out


SCHEMAS[experts] = (
    f"({_operand('x')}, {_operand('gate_up')}, {_operand('down')}, Tensor? gate_up_bias, Tensor? down_bias,"
    f" {_ROUTING}, {_OP}, {_RESULT}"
)


def route(native: Any, logits: Array, top: int, bias: Array | None, *scoring: Any) -> tuple[Array, Array]:
    shape = [logits.shape[0], top]
    routes = empty(logits, shape, "int32"), empty(logits, shape, "float32")
    native.route(routes, logits, bias, scoring)
    return routes


SCHEMAS[route] = (
    "(Tensor logits, int top, Tensor? bias, bool sigmoid, bool renormalize, int[]? groups, float scale)"
    " -> (Tensor, Tensor)"
)
