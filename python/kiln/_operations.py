"""The operations. Each names the fields of its struct in kiln/operations.h, where the rules are checked."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kiln._arrays import Array, Fields, dtype_name
from kiln._call import Options, run
from kiln._rules import Rule, rule_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _output(out: Array | None, out_dtype: object) -> Array | str | None:
    if out is None:
        return dtype_name(out_dtype)
    if out_dtype is not None and dtype_name(out_dtype) != dtype_name(out.dtype):
        raise ValueError(f"out is {dtype_name(out.dtype)}, but out_dtype is {dtype_name(out_dtype)}")
    return out


def add(a: Array, b: Array, out: Array | None = None, **options: Unpack[Options]) -> Array:
    """a + b, for float or int32 arrays of one shape and dtype. `out` may be a or b."""
    result: Array = run("add", a, {"a": a, "b": b, "out": out}, options)["out"]
    return result


@rule_of("add")
class _Add(Rule):
    inputs, outputs = ("a", "b"), ("out",)

    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        return dict.fromkeys(wanted, grads["out"])


def embedding(
    ids: Array,
    weight: Array,
    position_weight: Array | None = None,
    *,
    out_dtype: object = None,
    **options: Unpack[Options],
) -> Array:
    """weight[ids] + position_weight[:S], for ids [..., S]. An id out of range raises on the CPU; on a GPU it is NaN."""
    fields = {"ids": ids, "weight": weight, "position_weight": position_weight, "out": dtype_name(out_dtype)}
    result: Array = run("embedding", ids, fields, options)["out"]
    return result


@rule_of("embedding")
class _Embedding(Rule):
    inputs, outputs = ("weight", "position_weight"), ("out",)

    def save(self, fields: Fields) -> Fields:
        return {"ids": fields["ids"]} | {
            name: fields[name].shape[0] for name in self.inputs if fields.get(name) is not None
        }

    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        import torch

        grad, found = grads["out"], {}
        if "weight" in wanted:
            scatter = torch.ops.aten.embedding_dense_backward
            found["weight"] = scatter(grad, saved["ids"], saved["weight"], -1, False)
        if "position_weight" in wanted:
            used = grad.sum_to_size(grad.shape[-2:])
            found["position_weight"] = torch.nn.functional.pad(
                used, (0, 0, 0, saved["position_weight"] - used.shape[0])
            )
        return found
