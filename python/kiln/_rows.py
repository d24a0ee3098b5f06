"""The operations along the last dimension. Each names the fields of its struct in kiln/rows.h."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, cast, overload

from kiln._arrays import Array, Fields, dtype_name
from kiln._call import Options, run, with_defaults
from kiln._rules import Rule, rule_of, with_rule

if TYPE_CHECKING:
    from typing_extensions import Unpack

Activation = Literal["relu", "relu_sq", "silu", "gelu", "gelu_tanh", "swiglu", "geglu", "reglu"]
Reduction = Literal["mean", "sum", "none"]

GATED = ("swiglu", "geglu", "reglu")


def _norm(operation: str, fields: Fields, prenorm: bool, out_dtype: object, sum_dtype: object, options: Options) -> Any:
    x, residual = fields["x"], fields["residual"]
    if out_dtype is not None:
        fields["out"] = dtype_name(out_dtype)
    if not prenorm:
        return run(operation, x, fields, options)["out"]
    like = getattr(x if residual is None else residual, "dtype", None)  # run() names what is not an array
    fields["sum"] = dtype_name(like if sum_dtype is None else sum_dtype)
    run(operation, x, fields, options)
    return fields["out"], fields["sum"]


@overload
def rmsnorm(
    x: Array,
    weight: Array | None = ...,
    bias: Array | None = ...,
    residual: Array | None = ...,
    *,
    eps: float = ...,
    prenorm: Literal[False] = ...,
    weight_offset: float = ...,
    out_dtype: object = ...,
    residual_dtype: object = ...,
    **options: Unpack[Options],
) -> Array: ...
@overload
def rmsnorm(
    x: Array,
    weight: Array | None = ...,
    bias: Array | None = ...,
    residual: Array | None = ...,
    *,
    eps: float = ...,
    prenorm: Literal[True],
    weight_offset: float = ...,
    out_dtype: object = ...,
    residual_dtype: object = ...,
    **options: Unpack[Options],
) -> tuple[Array, Array]: ...
def rmsnorm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    eps: float = 1e-6,
    prenorm: bool = False,
    weight_offset: float = 0.0,
    out_dtype: object = None,
    residual_dtype: object = None,
    **options: Unpack[Options],
) -> Any:
    """Divides x + residual by its root mean square, multiplies by weight + weight_offset, and adds bias.

    With `prenorm` it also returns x + residual, as `residual_dtype`: by default the dtype of residual, or else of x.
    """
    fields = {"x": x, "weight": weight, "bias": bias, "residual": residual, "eps": eps, "weight_offset": weight_offset}
    return _norm("rmsnorm", fields, prenorm, out_dtype, residual_dtype, options)


@overload
def layernorm(
    x: Array,
    weight: Array | None = ...,
    bias: Array | None = ...,
    residual: Array | None = ...,
    *,
    eps: float = ...,
    prenorm: Literal[False] = ...,
    weight_offset: float = ...,
    out_dtype: object = ...,
    residual_dtype: object = ...,
    **options: Unpack[Options],
) -> Array: ...
@overload
def layernorm(
    x: Array,
    weight: Array | None = ...,
    bias: Array | None = ...,
    residual: Array | None = ...,
    *,
    eps: float = ...,
    prenorm: Literal[True],
    weight_offset: float = ...,
    out_dtype: object = ...,
    residual_dtype: object = ...,
    **options: Unpack[Options],
) -> tuple[Array, Array]: ...
def layernorm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    residual: Array | None = None,
    *,
    eps: float = 1e-5,
    prenorm: bool = False,
    weight_offset: float = 0.0,
    out_dtype: object = None,
    residual_dtype: object = None,
    **options: Unpack[Options],
) -> Any:
    """Gives x + residual a mean of 0 and a variance of 1, multiplies by weight + weight_offset, and adds bias.

    `prenorm` is as for rmsnorm().
    """
    fields = {"x": x, "weight": weight, "bias": bias, "residual": residual, "eps": eps, "weight_offset": weight_offset}
    return _norm("layernorm", fields, prenorm, out_dtype, residual_dtype, options)


@rule_of("rmsnorm", "layernorm")
class _Norm(Rule):
    """With a residual, the backward pass reads the sum in place of x, and the two have one gradient."""

    def keep(self, fields: Fields) -> None:
        super().keep(fields)
        x, residual = fields["x"], fields.get("residual")
        if residual is not None and fields.get("sum") is None:
            fields["sum"] = dtype_name(x.dtype) if x.dtype == getattr(residual, "dtype", None) else "float32"

    def save(self, fields: Fields) -> Fields:
        saved = super().save(fields)
        if fields.get("residual") is not None:
            saved["x"] = fields["sum"]
        return saved

    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        if "out" not in grads:
            return dict.fromkeys(("x", "residual"), grads["sum"])
        if "residual" not in wanted or wanted.get("x", wanted["residual"]) != wanted["residual"]:
            return super().backward(saved, grads, wanted, options)
        once = {"x" if name == "residual" else name: dtype for name, dtype in wanted.items()}
        found = super().backward(saved, grads, once, options)
        return found | {"residual": found["x"]}


def softmax(x: Array, *, out_dtype: object = None, **options: Unpack[Options]) -> Array:
    """The softmax of the last dimension. A row that is all -inf gives NaN."""
    fields: Fields = {"x": x} if out_dtype is None else {"x": x, "out": dtype_name(out_dtype)}
    result: Array = run("softmax", x, fields, options)["out"]
    return result


def loss_fields(ignore_index: int, reduction: str, smoothing: float, z_loss: float, softcap: float | None) -> Fields:
    fields: Fields = {"ignore_index": ignore_index, "label_smoothing": smoothing, "z_loss": z_loss, "softcap": softcap}
    if reduction in ("mean", "sum"):
        fields["loss"], fields["reduction"] = "float32", reduction
    elif reduction != "none":
        raise ValueError(f"reduction is {reduction!r}; it must be one of mean, sum, none")
    return fields


def row_gradients(grads: Fields, total_weight: Any, shape: tuple[int, ...]) -> Any:
    """The gradient of each row's loss, from those of the losses and of their sum or, given its weight, mean."""
    if "loss" not in grads:
        return grads["losses"]
    share = grads["loss"] if total_weight is None else grads["loss"] / total_weight
    return grads["losses"] + share if "losses" in grads else share.expand(shape)


def cross_entropy(
    x: Array,
    target: Array,
    *,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    inplace_backward: bool = False,
    **options: Unpack[Options],
) -> Array:
    """The float32 loss of logits x [..., V] and class indices [...]. A target out of range gives its row NaN.

    `softcap` replaces x by softcap * tanh(x / softcap), and `z_loss` adds that multiple of logsumexp(x) ** 2.
    `inplace_backward` lets an eager backward pass write x's gradient over x.
    """
    fields: Fields = {"x": x, "target": target, "weight": weight}
    fields |= loss_fields(ignore_index, reduction, label_smoothing, z_loss, softcap)
    run("cross_entropy", x, fields, with_rule(options, _IN_PLACE) if inplace_backward else options)
    result: Array = fields["losses" if reduction == "none" else "loss"]
    return result


@rule_of("cross_entropy")
class _CrossEntropy(Rule):
    """The backward pass takes the gradient of a reduced loss as that of each row's."""

    outputs = ("losses", "loss")

    def keep(self, fields: Fields) -> None:
        fields["lse"] = "float32"
        if fields.get("loss") and fields.get("reduction") != "sum":
            fields["total_weight"] = "float32"

    def save(self, fields: Fields) -> Fields:
        saved = super().save(fields)
        if fields.get("reduction") == "sum":
            del saved["total_weight"]
        return saved

    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        total = saved.pop("total_weight", None) if "losses" in grads else None  # otherwise the kernel divides by it
        rows = row_gradients(grads, total, saved["target"].shape)
        return super().backward(saved, {"losses": rows}, wanted, options)


class _CrossEntropyInPlace(_CrossEntropy):
    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        return super().backward(saved, grads, {"x": saved["x"].detach()}, options)


_IN_PLACE = _CrossEntropyInPlace("cross_entropy")


def rotary(
    x: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: bool = False,
    positions: Array | None = None,
    **options: Unpack[Options],
) -> Array:
    """Turns the first F pairs of each head of x [..., S, H, D] by the angles whose cos and sin are given, as [P, F].

    Pair i is elements i and F + i, or if `interleaved`, 2 * i and 2 * i + 1. Token s takes row s of the tables, or row
    positions[..., s].
    """
    fields = {"x": x, "cos": cos, "sin": sin, "positions": positions, "interleaved": interleaved}
    result: Array = run("rotary", x, fields, options)["out"]
    return result


def activation(x: Array, name: Activation, up: Array | None = None, **options: Unpack[Options]) -> Array:
    """The activation of x, times `up` if that is given.

    Without `up`, a gated activation takes the first half of x's last dimension as the gates and the second as `up`.
    """
    gate: Any = x
    if up is None and name in GATED:
        shape = tuple(getattr(x, "shape", ()))
        if not shape or shape[-1] % 2:
            raise ValueError(f"{name} is gated, so without up, x's last dimension must be even; x is {shape}")
        if getattr(x, "requires_grad", False):
            from kiln._gated import GatedHalves

            return cast(Array, GatedHalves.apply(x, name, with_defaults(options)))  # type: ignore[no-untyped-call]
        gate, up = gate[..., : shape[-1] // 2], gate[..., shape[-1] // 2 :]
    result: Array = run("activation", x, {"x": gate, "up": up, "activation": name}, options)["out"]
    return result
