"""Writes the reference values for casts, beside this file. It needs torch, torchao, mpmath and safetensors."""

from collections.abc import Callable
from pathlib import Path

import mpmath
import torch
import torchao
from mpmath import mpf
from safetensors.torch import save_file
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.utils import to_blocked

FOLDER = Path(__file__).parent
FORMATS = {"mxfp8": torch.float8_e4m3fn, "mxfp8-e5m2": torch.float8_e5m2}
RULES = {"ceil": ScaleCalculationMode.RCEIL, "floor": ScaleCalculationMode.FLOOR}


def inputs() -> dict[str, torch.Tensor]:
    """Blocks of many sizes. The top half has few mantissa bits, for ties and for an amax of just 1.75 * 2^k."""
    torch.manual_seed(0)
    values = torch.randn(64, 96)
    values[:32] = (values[:32] * 8).round() / 8
    exponents = torch.randint(-9, 9, (64, 1)) + torch.randint(-2, 2, (1, 96))
    exponents += torch.tensor([0, -90, 100]).repeat_interleave(32)
    values = values * torch.exp2(exponents.float())
    return {"f32": values, "bf16": values.bfloat16()}


def torchao_casts() -> dict[str, torch.Tensor]:
    tensors = inputs()
    for input_type, x in inputs().items():
        for format_name, element in FORMATS.items():
            for rule_name, rule in RULES.items():
                for axis in ("row", "col"):
                    scales, codes = to_mx(x if axis == "row" else x.T.contiguous(), element, 32, rule)
                    scales, codes = scales.view(torch.uint8), codes.view(torch.uint8)
                    assert scales.min() > 0, "torchao differs at scale code 0"
                    name = f"{input_type}/{format_name}/{rule_name}/{axis}"
                    tensors[f"{name}.swizzled"] = to_blocked(scales)
                    tensors[name] = codes if axis == "row" else codes.T
                    tensors[f"{name}.scale"] = scales if axis == "row" else scales.T
    return {name: tensor.contiguous() for name, tensor in tensors.items()}


def gelu(x: mpf) -> mpf:
    inner = mpmath.sqrt(2 / mpmath.pi) * (x + mpf("0.044715") * x**3)
    return x / 2 * (1 + mpmath.tanh(inner))


def swish(rate: mpf) -> Callable[[mpf], mpf]:
    return lambda x: x * mpmath.sigmoid(rate * x)


def activations() -> dict[str, torch.Tensor]:
    """Textbook formulas and their numerical derivatives, at every bf16 from 1/4 to 256 and a sample of the others."""
    mpmath.mp.dps = 150
    magnitudes = {*range(0, 0x7F80, 97), *range(0x3E80, 0x4380)}
    x = torch.tensor(sorted(magnitudes), dtype=torch.int16).view(torch.bfloat16)
    x = torch.cat([x, -x])
    points = [mpf(point) for point in x.tolist()]
    functions = {"gelu": gelu, "silu": swish(mpf(1)), "qgelu": swish(mpf("1.702"))}
    tensors = {"x": x}
    for name, function in functions.items():
        curve = [[function(point), mpmath.diff(function, point)] for point in points]
        tensors[name] = torch.tensor([[float(y) for y in pair] for pair in curve])
    return tensors


if __name__ == "__main__":
    source = {"torch": str(torch.__version__), "torchao": torchao.__version__}
    save_file(torchao_casts(), FOLDER / "torchao.safetensors", source)
    source = {"mpmath": mpmath.__version__}
    save_file(activations(), FOLDER / "activations.safetensors", source)
