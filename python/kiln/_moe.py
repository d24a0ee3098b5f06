"""Mixtures of experts. Each call names the fields of its struct in kiln/moe.h."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from kiln._arrays import Array, Fields, dtype_name
from kiln._call import Options, run
from kiln._rows import Activation
from kiln._rules import Rule, rule_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def moe(
    x: Array,
    router_logits: Array,
    gate_up_weight: Array,
    down_weight: Array,
    *,
    top_k: int,
    activation: Activation = "swiglu",
    normalize: bool = True,
    **options: Unpack[Options],
) -> Array:
    """Sends each token of x [..., D] to the `top_k` experts with the largest logits [..., E], and sums their results.

    They are weighted by a softmax: over those logits alone with `normalize`, and otherwise over all. The weights are
    [E, 2I, D], with the gates first, and [E, D, I]. Without gates the first is [E, I, D].
    """
    if top_k is None:
        raise TypeError("top_k must be an integer, not None")
    fields: Fields = {
        "x": x,
        "router_logits": router_logits,
        "gate_up_weight": gate_up_weight,
        "down_weight": down_weight,
    }
    fields |= {"top_k": top_k, "activation": activation, "normalize": normalize}
    result: Array = run("moe", x, fields, options)["out"]
    return result


def moe_experts(
    x: Array,
    expert_ids: Array,
    expert_weights: Array,
    gate_up_weight: Array,
    down_weight: Array,
    *,
    activation: Activation = "swiglu",
    **options: Unpack[Options],
) -> Array:
    """moe(), with the caller's own routing: ids and weights [..., top_k].

    Ids outside [0, E), such as -1, are skipped.
    """
    fields: Fields = {"x": x, "expert_ids": expert_ids, "expert_weights": expert_weights, "activation": activation}
    fields |= {"gate_up_weight": gate_up_weight, "down_weight": down_weight}
    result: Array = run("moe_experts", x, fields, options)["out"]
    return result


def group_gemm(x: Array, weights: Array, counts: Array, **options: Unpack[Options]) -> Array:
    """x [R, in] @ weights[e].T for weights [E, out, in], where the first counts[0] rows are expert 0's, and so on.

    The counts are on x's device. Rows that no expert has give zeros.
    """
    result: Array = run("group_gemm", x, {"x": x, "weights": weights, "counts": counts}, options)["out"]
    return result


def group_mlp(
    x: Array,
    gate_up_weight: Array,
    down_weight: Array,
    counts: Array,
    *,
    activation: Activation = "swiglu",
    **options: Unpack[Options],
) -> Array:
    """Two group_gemm()s with an activation between them, which is fused both ways. The weights are as for moe()."""
    fields: Fields = {"x": x, "gate_up_weight": gate_up_weight, "down_weight": down_weight, "counts": counts}
    result: Array = run("group_mlp", x, fields | {"activation": activation}, options)["out"]
    return result


def moe_up_proj_act(
    x: Array,
    gate_up_weight: Array,
    expert_offsets: Array,
    *,
    activation: Activation = "swiglu",
    gate_up_layout: Literal["concat", "interleaved"] = "concat",
    token_indices: Array | None = None,
    gate_up_bias: Array | None = None,
    store_preact: bool = True,
    **options: Unpack[Options],
) -> tuple[Array, Array | None]:
    """(activation(preact), preact or None), for preact = x[token_indices] @ gate_up_weight[e].T + gate_up_bias[e].

    Expert e has the rows from expert_offsets[e] up to expert_offsets[e + 1]. `gate_up_layout` says where the weight and
    the bias have their gates; a gated preact is always interleaved. It has no gradient: see moe_down_proj_dact().
    """
    fields: Fields = {"x": x, "gate_up_weight": gate_up_weight, "expert_offsets": expert_offsets}
    fields |= {"token_indices": token_indices, "gate_up_bias": gate_up_bias}
    fields |= {"activation": activation, "gate_up_layout": gate_up_layout}
    if store_preact:
        fields["preact"] = dtype_name(x.dtype)
    run("moe_up_proj_act", x, fields, options)
    return fields["postact"], fields.get("preact")


def moe_down_proj_dact(
    grad_output: Array,
    down_weight: Array,
    gate_up_preact: Array,
    expert_offsets: Array,
    *,
    activation: Activation = "swiglu",
    token_indices: Array | None = None,
    router_weights: Array | None = None,
    compute_router_weight_grad: bool = False,
    **options: Unpack[Options],
) -> tuple[Array, Array, Array | None]:
    """The backward pass through the down projection and the activation.

    With G = grad_output[token_indices] @ down_weight[e], a = activation(gate_up_preact) and s the row's router weight,
    it gives the gradient that s * G gives the preact; s * a; and sum(a * G) in float32, or None.
    """
    fields: Fields = {"grad_output": grad_output, "down_weight": down_weight, "gate_up_preact": gate_up_preact}
    fields |= {"expert_offsets": expert_offsets, "token_indices": token_indices, "router_weights": router_weights}
    fields |= {"activation": activation, "grad_router_weights": "float32" if compute_router_weight_grad else None}
    run("moe_down_proj_dact", grad_output, fields, options)
    return fields["grad_preact"], fields["weighted_postact"], fields.get("grad_router_weights")


@rule_of("moe", "moe_experts", "group_mlp", "moe_up_proj_act")
class _Experts(Rule):
    autocast = ("x", "gate_up_weight", "down_weight")

    def derive(self, fields: Fields, sizes: dict[str, Any]) -> None:
        sizes["E + 1"] = sizes["E"] + 1
        rows = sizes.setdefault("K", fields.get("top_k") or 1)
        if "R" not in sizes:
            for size in sizes["T"] if isinstance(sizes["T"], tuple) else (sizes["T"],):
                rows = rows * size
            sizes["R"] = rows


@rule_of("moe_down_proj_dact")
class _DownProjection(Rule):
    autocast = ("grad_output", "down_weight")


@rule_of("group_gemm")
class _GroupGemm(Rule):
    autocast = ("x", "weights")
