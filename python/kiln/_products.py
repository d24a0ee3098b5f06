"""Matrix products. Each names the fields of its struct in kiln/gemm.h, quantize.h or linear.h."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from kiln._arrays import Array, dtype_name
from kiln._call import Options, run
from kiln._operations import _output

if TYPE_CHECKING:
    from typing_extensions import Unpack

Activation = Literal["relu", "relu_sq", "silu", "gelu", "gelu_tanh", "swiglu", "geglu", "reglu"]
Granularity = Literal["tensor", "row", "1x128", "128x128"]

_GATED = ("swiglu", "geglu", "reglu")
_ROOM = {"operand": 4, "stored": 2, "scalar": 4}


def _scale_fields(b: Any, scale_a: Any, scale_b: Any) -> dict[str, Any]:
    """A scale's shape tells its kind: one for each row or column has a 1 in place of K."""
    fields = {}
    if scale_a is not None:
        if len(scale_a.shape) < 2 or scale_a.shape[-1] == 1:
            fields["scale_a"] = scale_a if len(scale_a.shape) < 2 else scale_a[..., 0]
        else:
            fields["block_scale_a"] = scale_a
    if scale_b is not None:
        if len(scale_b.shape) < 2 or (scale_b.shape[-2] == 1 and scale_b.shape[-1] in (1, b.shape[-1])):
            fields["scale_b"] = scale_b if len(scale_b.shape) < 2 else scale_b[..., 0, :]
        else:
            fields["block_scale_b"] = scale_b
    return fields


def _epilogue_fields(epilogue: str | None, operands: Mapping[str, Any]) -> dict[str, Any]:
    assigned = re.findall(r"(\w+)\s*=", epilogue) if isinstance(epilogue, str) else []
    names: dict[str, list[str]] = {kind: [] for kind in _ROOM}
    fields: dict[str, Any] = {}
    for name, value in operands.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"an operand's name must be an identifier, not {name!r}")
        kind = "scalar" if isinstance(value, int | float) else "stored" if name in assigned else "operand"
        if len(names[kind]) == _ROOM[kind]:
            raise NotImplementedError("an epilogue reads at most 4 arrays and 4 numbers, and stores at most 2 arrays")
        fields[f"{kind}{len(names[kind])}"] = value
        names[kind].append(name)
    return fields | {f"{kind}_names": ",".join(listed) for kind, listed in names.items()}


def _split_gates(fields: dict[str, Any]) -> None:
    b, bias = fields["b"], fields["bias"]
    half, odd = divmod(b.shape[-1], 2)
    if odd:
        raise ValueError(f"{fields['activation']} is gated, so b needs an even number of columns, not {b.shape[-1]}")
    if fields["scale_b"] is not None and math.prod(fields["scale_b"].shape) != 1:
        raise NotImplementedError("under a gated activation, scale_b must be one number")
    fields |= {"b": b[..., :half], "b_up": b[..., half:]}
    if bias is not None:
        fields |= {"bias": bias[:half], "bias_up": bias[half:]}


def _gemm(fields: dict[str, Any], operands: Mapping[str, Any] | None, options: Options) -> Any:
    if fields["activation"] in _GATED:
        _split_gates(fields)
    fields |= _scale_fields(fields["b"], fields.pop("scale_a"), fields.pop("scale_b"))
    if operands:
        fields |= _epilogue_fields(fields["epilogue"], operands)
    return run("gemm", fields["a"], fields, options)["out"]


def gemm(
    a: Array,
    b: Array,
    out: Array | None = None,
    *,
    bias: Array | None = None,
    alpha: float = 1.0,
    activation: Activation | None = None,
    out_dtype: object = None,
    scale_a: Array | None = None,
    scale_b: Array | None = None,
    epilogue: str | None = None,
    operands: Mapping[str, Array | float] | None = None,
    **options: Unpack[Options],
) -> Array:
    """activation(alpha * a @ b + bias), for a [M, K] and b [K, N] in any strides, each with an optional batch.

    A gated activation takes the first half of b's columns as the gates, and gives N / 2 columns.
    scale_a is one number, [M, 1] or [M, K / 128]; scale_b is one number, [1, N] or [K / 128, N / 128].
    `epilogue` takes the activation's place, as in "t = accum * s; D = gelu(t) + r; pre = t". `operands` has the numbers
    and arrays that it reads, and the arrays that receive other names than D.
    """
    fields = {"a": a, "b": b, "bias": bias, "alpha": alpha, "activation": activation, "out": _output(out, out_dtype)}
    result: Array = _gemm({**fields, "scale_a": scale_a, "scale_b": scale_b, "epilogue": epilogue}, operands, options)
    return result


def gemm_add(
    a: Array,
    b: Array,
    c: Array,
    out: Array | None = None,
    *,
    bias: Array | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    activation: Activation | None = None,
    out_dtype: object = None,
    scale_a: Array | None = None,
    scale_b: Array | None = None,
    epilogue: str | None = None,
    operands: Mapping[str, Array | float] | None = None,
    **options: Unpack[Options],
) -> Array:
    """gemm(a, b, ...) + beta * c. `out` may be c."""
    fields: dict[str, Any] = {
        "a": a,
        "b": b,
        "c": c,
        "bias": bias,
        "alpha": alpha,
        "beta": beta,
        "activation": activation,
    }
    fields |= {"scale_a": scale_a, "scale_b": scale_b, "epilogue": epilogue, "out": _output(out, out_dtype)}
    result: Array = _gemm(fields, operands, options)
    return result


def quantize(
    x: Array, dtype: object = "float8_e4m3fn", *, granularity: Granularity = "tensor", **options: Unpack[Options]
) -> tuple[Array, Array]:
    """x [M, K] in float8, and the float32 scales that restore it: [1, 1], [M, 1], [M, K / 128] or [M / 128, K / 128].

    gemm takes a's scales as they are, and a weight's transposed along with it.
    """
    fields = run("quantize", x, {"x": x, "out": dtype_name(dtype), "scale": None, "granularity": granularity}, options)
    return fields["out"], fields["scale"]
