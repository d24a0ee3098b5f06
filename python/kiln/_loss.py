"""The loss of a language model's head. It names the fields of its struct in kiln/loss.h."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kiln._arrays import Array, Fields
from kiln._call import Options, run
from kiln._rows import Reduction, loss_fields, row_gradients
from kiln._rules import Rule, rule_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def linear_cross_entropy(
    x: Array,
    weight: Array,
    target: Array,
    *,
    bias: Array | None = None,
    class_weight: Array | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    softcap: float | None = None,
    chunk_size: int | None = None,
    **options: Unpack[Options],
) -> Array:
    """cross_entropy(linear(x, weight, bias), target, weight=class_weight, ...), without ever holding all the logits.

    They are made `chunk_size` rows at a time; by default 2048, or more if there are few classes. A mean or a sum forms
    its gradients at once, so call it under torch.no_grad() when none is wanted.
    """
    fields: Fields = {"x": x, "weight": weight, "bias": bias, "target": target, "class_weight": class_weight}
    fields |= loss_fields(ignore_index, reduction, label_smoothing, z_loss, softcap)
    fields["chunk_size"] = chunk_size
    name = "losses" if reduction == "none" else "loss"
    fields[name] = "float32"
    result: Array = run("linear_cross_entropy", x, fields, options)[name]
    return result


@rule_of("linear_cross_entropy")
class _LinearCrossEntropy(Rule):
    """A reduced loss keeps the float32 gradients of the sum, for the backward pass to scale. Other calls recompute."""

    autocast = ("x", "weight")
    outputs = ("losses", "loss")

    def keep(self, fields: Fields) -> None:
        if fields.get("loss") and fields.get("reduction") != "sum":
            fields["total_weight"] = "float32"
        for name in self.inputs:
            if fields.get("losses") is None and getattr(fields.get(name), "requires_grad", False):
                fields[f"sum_grad_{name}"] = "float32"

    def save(self, fields: Fields) -> Fields:
        if fields.get("losses") is None:
            saved = {f"sum_grad_{name}": fields.get(f"sum_grad_{name}") for name in self.inputs}
        else:
            saved = super().save(fields)
        return saved | {"total_weight": None if fields.get("reduction") == "sum" else fields.get("total_weight")}

    def backward(self, saved: Fields, grads: Fields, wanted: Fields, options: Options) -> Fields:
        if "x" in saved:
            rows = row_gradients(grads, saved.pop("total_weight"), saved["target"].shape)
            return super().backward(saved, {"losses": rows}, wanted, options)
        by = {"factor": grads["loss"], "divisor": saved["total_weight"]}
        return {
            name: run("scale", grads["loss"], {"x": saved[f"sum_grad_{name}"], "out": dtype, **by}, options)["out"]
            for name, dtype in wanted.items()
        }
