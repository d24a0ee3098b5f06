"""Matrix products. Each names the fields of its struct in kiln/gemm.h, quantize.h or linear.h."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from kiln._arrays import Array, Fields, dtype_name
from kiln._call import Options, run
from kiln._operations import _output
from kiln._rows import GATED, Activation
from kiln._rules import Rule, rule_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

Granularity = Literal["tensor", "row", "1x128", "128x128"]

_GATE_OF = {"swiglu": "silu", "geglu": "gelu", "reglu": "relu"}
_ROOM = {"operand": 4, "stored": 3, "scalar": 4}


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
    statements = epilogue.replace("\n", ";").split(";") if isinstance(epilogue, str) else []
    assigned = [statement.split("=")[0].strip() for statement in statements if "=" in statement]
    names: dict[str, list[str]] = {kind: [] for kind in _ROOM}
    fields: dict[str, Any] = {}
    for name, value in operands.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"an operand's name must be an identifier, not {name!r}")
        kind = (
            "scalar" if isinstance(value, int | float | numbers.Real) else "stored" if name in assigned else "operand"
        )
        if len(names[kind]) == _ROOM[kind]:
            raise NotImplementedError("an epilogue reads at most 4 arrays and 4 numbers, and stores at most 3 arrays")
        fields[f"{kind}{len(names[kind])}"] = value
        names[kind].append(name)
    return fields | {f"{kind}_names": ",".join(listed) for kind, listed in names.items()}


def _with_own_names(error: Exception, fields: dict[str, Any]) -> Exception:
    """The library knows an epilogue's operands by their places, such as operand0."""

    def own_name(found: re.Match[str]) -> str:
        names = fields[f"{found[1]}_names"].split(",")
        return names[int(found[2])] if int(found[2]) < len(names) else found[0]

    return type(error)(re.sub(r"\b(operand|stored|scalar)([0-3])\b", own_name, str(error)))


def _split_gates(fields: dict[str, Any]) -> None:
    b, bias = fields["b"], fields["bias"]
    if not hasattr(b, "shape") or not (bias is None or hasattr(bias, "shape")):
        return  # run() names what is not an array
    half = b.shape[-1] // 2
    if b.shape[-1] % 2:
        raise ValueError(f"{fields['activation']} is gated, so b needs an even number of columns, not {b.shape[-1]}")
    if "block_scale_b" in fields:
        raise NotImplementedError("under a gated activation, scale_b must be one number, or one for each column")
    scale = fields.get("scale_b")
    if scale is not None and scale.shape and scale.shape[-1] > 1:
        fields |= {"scale_b": scale[..., :half], "scale_b_up": scale[..., half:]}
    fields |= {"b": b[..., :half], "b_up": b[..., half:]}
    if bias is not None:
        fields |= {"bias": bias[..., :half], "bias_up": bias[..., half:]}


def _ragged_fields(cu_seqlens_m: Any, cu_seqlens_k: Any, indices: Any) -> tuple[str, dict[str, Any]]:
    """The operation, and its fields beyond those of a dense one."""
    if cu_seqlens_m is not None and cu_seqlens_k is not None:
        raise ValueError("only one of cu_seqlens_m and cu_seqlens_k may be given")
    if cu_seqlens_m is not None:
        return "gemm_ragged_m", {"offsets": cu_seqlens_m, "indices": indices}
    if cu_seqlens_k is not None:
        return "gemm_ragged_k", {"offsets": cu_seqlens_k, "indices": indices}
    if indices is not None:
        raise ValueError("A_idx needs cu_seqlens_m or cu_seqlens_k")
    return "gemm", {}


def _gemm(operation: str, fields: dict[str, Any], operands: Mapping[str, Any] | None, options: Options) -> Any:
    for name in ("scale_a", "scale_b"):
        if fields[name] is not None and not hasattr(fields[name], "shape"):
            raise TypeError(f"{name} must be a float32 tensor, not {type(fields[name]).__name__}")
    scale_a, scale_b = fields.pop("scale_a"), fields.pop("scale_b")
    if scale_a is not None or scale_b is not None:
        fields |= _scale_fields(fields["b"], scale_a, scale_b)
    if fields["activation"] in GATED:
        _split_gates(fields)
    if not operands:
        return run(operation, fields["a"], fields, options)["out"]
    fields |= _epilogue_fields(fields["epilogue"], operands)
    try:
        return run(operation, fields["a"], fields, options)["out"]
    except (TypeError, ValueError) as error:
        raise _with_own_names(error, fields) from None


def gemm(
    a: Array,
    b: Array,
    out: Array | None = None,
    *,
    bias: Array | None = None,
    alpha: float = 1.0,
    activation: Activation | None = None,
    out_dtype: object = None,
    cu_seqlens_m: Array | None = None,
    cu_seqlens_k: Array | None = None,
    A_idx: Array | None = None,
    scale_a: Array | None = None,
    scale_b: Array | None = None,
    epilogue: str | None = None,
    operands: Mapping[str, Array | float] | None = None,
    **options: Unpack[Options],
) -> Array:
    """activation(alpha * a @ b + bias), for a [M, K] and b [K, N] in any strides, each with an optional batch.

    A gated activation takes the first half of b's columns as the gates, and gives N / 2 columns.
    Scales are float32 tensors. Each has one element, or scale_a is [M, 1] or [M, K / 128], and scale_b is [1, N] or
    [K / 128, N / 128].
    `epilogue` takes the activation's place, as in "t = accum * s; D = gelu(t) + r; pre = t". `operands` has the numbers
    and arrays that it reads, and the arrays that receive other names than D.

    `cu_seqlens_m` has E + 1 offsets that cut the rows into groups, each with its own matrix of b [E, K, N].
    `cu_seqlens_k` cuts K, and gives [E, M, N]. `A_idx` gathers a along that dimension. For gradients, see group_gemm().
    """
    fields = {"a": a, "b": b, "bias": bias, "alpha": alpha, "activation": activation, "out": _output(out, out_dtype)}
    operation, ragged = _ragged_fields(cu_seqlens_m, cu_seqlens_k, A_idx)
    ragged |= {"scale_a": scale_a, "scale_b": scale_b, "epilogue": epilogue}
    result: Array = _gemm(operation, fields | ragged, operands, options)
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
    cu_seqlens_m: Array | None = None,
    cu_seqlens_k: Array | None = None,
    A_idx: Array | None = None,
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
    operation, ragged = _ragged_fields(cu_seqlens_m, cu_seqlens_k, A_idx)
    result: Array = _gemm(operation, fields | ragged, operands, options)
    return result


@rule_of("gemm")
class _Gemm(Rule):
    """An activation's input is computed again, in the product whose epilogue applies its derivative."""

    autocast = ("a", "b", "b_up")
    inputs, outputs = ("a", "b", "b_up", "bias", "bias_up", "c"), ("out",)

    def keep(self, fields: Fields) -> None:
        for name in ("epilogue", "scale_a", "scale_b", "scale_b_up", "block_scale_a", "block_scale_b"):
            if fields.get(name) is not None:
                raise NotImplementedError(f"gemm has no gradient with {name}; call it under torch.no_grad()")
        if fields["a"].element_size() == 1:
            raise NotImplementedError("gemm has no gradient in float8; call it under torch.no_grad()")

    def save(self, fields: Fields) -> Fields:
        saved = {
            name: fields.get(name) for name in ("a", "b", "b_up", "bias", "bias_up", "alpha", "beta", "activation")
        }
        return saved | {"c_shape": getattr(fields.get("c"), "shape", None)}

    @staticmethod
    def _before_activation(saved: Fields, grad: Any, options: Options) -> Fields:
        """The gradient of each product, by the name of its right operand."""
        a, activation = saved["a"], saved["activation"]
        if activation in (None, "none"):
            return {"b": grad.to(a.dtype)}
        fields = {name: saved[name] for name in ("a", "b", "b_up", "bias", "bias_up", "alpha")}
        fields |= {"operand_names": "g", "operand0": grad, "epilogue": f"D = g * {activation}_slope(accum)"}
        if activation in GATED:
            gate = _GATE_OF[activation]
            fields |= {"stored_names": "up", "stored0": dtype_name(a.dtype)}
            fields["epilogue"] = f"D = g * accum_up * {gate}_slope(accum); up = g * {gate}(accum)"
        if grad.ndim > max(a.ndim, saved["b"].ndim):  # only c had a batch
            fields["a"] = a.expand(grad.shape[0], -1, -1)
        run("gemm", a, fields, options)
        return {"b": fields["out"], "b_up": fields["stored0"]} if activation in GATED else {"b": fields["out"]}

    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        def product(left: Any, right: Any, **more: Any) -> Any:
            return run("gemm", left, {"a": left, "b": right, "alpha": saved["alpha"], **more}, options)["out"]

        a, found = saved["a"], {}
        if "c" in wanted:
            beta = 1 if saved["beta"] is None else saved["beta"]
            found["c"] = (grads["out"] if beta == 1 else grads["out"] * beta).sum_to_size(saved["c_shape"])
        for name, grad in self._before_activation(saved, grads["out"], options).items():
            b, bias = saved[name], name.replace("b", "bias")
            if "a" in wanted:
                found["a"] = product(grad, b.mT, c=found.get("a"))
            if name in wanted:  # in b's own layout, which spares a transposed weight's gradient a copy
                whole = (
                    product(grad.mT, a, k_varies=True).mT if b.stride(-2) == 1 else product(a.mT, grad, k_varies=True)
                )
                found[name] = whole.sum_to_size(b.shape)
            if bias in wanted:
                found[bias] = run("column_sum", grad, {"x": grad, "out": wanted[bias]}, options)["out"]
        if "a" in wanted:
            found["a"] = found["a"].sum_to_size(a.shape)
        return found


@rule_of("gemm_ragged_m", "gemm_ragged_k")
class _RaggedGemm(Rule):
    autocast = _Gemm.autocast


def quantize(
    x: Array, dtype: object = "float8_e4m3fn", *, granularity: Granularity = "tensor", **options: Unpack[Options]
) -> tuple[Array, Array]:
    """x [M, K] in float8, and the float32 scales that restore it: [1, 1], [M, 1], [M, K / 128] or [M / 128, K / 128].

    gemm takes a's scales as they are, and a weight's transposed along with it.
    """
    fields = run("quantize", x, {"x": x, "out": dtype_name(dtype), "scale": None, "granularity": granularity}, options)
    return fields["out"], fields["scale"]


@rule_of("quantize")
class _Quantize(Rule):
    def derive(self, fields: Fields, sizes: dict[str, Any]) -> None:
        rows, columns, granularity = sizes["M"], sizes["K"], fields.get("granularity")
        sizes["scale_rows"] = {"row": rows, "1x128": rows, "128x128": (rows + 127) // 128}.get(granularity or "", 1)
        sizes["scale_columns"] = (columns + 127) // 128 if granularity in ("1x128", "128x128") else 1


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    **options: Unpack[Options],
) -> Array:
    """activation(x @ weight.T + bias), for x [..., K]. Under a gated activation, weight holds the gates first."""
    result: Array = run("linear", x, {"x": x, "weight": weight, "bias": bias, "activation": activation}, options)["out"]
    return result


@rule_of("linear")
class _Linear(Rule):
    autocast = ("x", "weight")

    def keep(self, fields: Fields) -> None:
        if fields.get("activation") not in (None, "none"):
            super().keep(fields)


def mlp(
    x: Array,
    weight1: Array,
    weight2: Array,
    *,
    activation: Activation | None,
    bias1: Array | None = None,
    bias2: Array | None = None,
    weight_up: Array | None = None,
    bias_up: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """linear(linear(x, weight1, bias1, activation=activation), weight2, bias2), with the activation fused both ways.

    A gated layer's halves may be kept apart: the gates in weight1 and bias1, and the rest in weight_up and bias_up.
    """
    fields = {"x": x, "weight1": weight1, "weight2": weight2, "bias1": bias1, "bias2": bias2, "activation": activation}
    fields |= {"weight_up": weight_up, "bias_up": bias_up}
    result: Array = run("mlp", x, fields, options)["out"]
    return result


@rule_of("mlp")
class _Mlp(Rule):
    autocast = ("x", "weight1", "weight2", "weight_up")
