"""The forward methods that kiln.patch() gives the modules of `transformers`, and when each cannot be used.

Whatever can change after patching, such as an adapter on a projection, is looked at in each call.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn

import kiln
from kiln._patch import Part
from kiln._rows import Activation

_GATED: dict[str, Activation] = {"silu": "swiglu", "swish": "swiglu", "gelu": "geglu", "relu": "reglu"}
_WIDEST_HEAD = 256
_MOST_KEPT = 0.95  # of the tokens, if copying them is to be worth it


def _original(module: Any, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def _has_hooks(module: nn.Module) -> bool:
    hooks = (module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks)
    return any(len(kind) > 0 for kind in hooks)


def _has_plain_weight(linear: Any) -> bool:
    return type(linear.weight) in (nn.Parameter, Tensor)


def _is_plain(linear: nn.Module) -> bool:
    """Whether using its parameters is the same as calling it."""
    if type(linear) is not nn.Linear or "forward" in linear.__dict__:
        return False
    return _has_plain_weight(linear) and not _has_hooks(linear)


# ---- Norms, MLPs and experts ----


def _norm(self: Any, hidden_states: Tensor) -> Tensor:
    dtype = torch.promote_types(hidden_states.dtype, self.weight.dtype)
    out: Tensor = kiln.rmsnorm(hidden_states, self.weight, eps=self.variance_epsilon, out_dtype=dtype)
    return out


def _mlp(self: Any, x: Tensor) -> Any:
    gate, up, down, activation = self.gate_proj, self.up_proj, self.down_proj, _GATED[self.config.hidden_act]
    if not (_is_plain(gate) and _is_plain(up) and _is_plain(down)):
        return down(kiln.activation(gate(x), activation, up(x)))
    more = {"weight_up": up.weight, "bias1": gate.bias, "bias_up": up.bias, "bias2": down.bias}
    return kiln.mlp(x, gate.weight, down.weight, activation=activation, **more)


def _experts(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    weights, activation = (self.gate_up_proj, self.down_proj), _GATED[self.config.hidden_act]
    out: Tensor = kiln.moe_experts(hidden_states, top_k_index, top_k_weights, *weights, activation=activation)
    return out.to(hidden_states.dtype)


def _declines_activation(module: Any) -> str | None:
    name = module.config.hidden_act
    return None if name in _GATED else f"Kiln has no gated form of {name}"


# ---- Attention ----


def _cache_in(kwargs: dict[str, Any]) -> Any:
    """It has had two names."""
    return kwargs.get("past_key_values") if kwargs.get("cache") is None else kwargs["cache"]


def _backbone(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Where the mask is only causal, with or without padding, this tells the layers, which then need not read it."""
    padding, cache = kwargs.get("attention_mask"), _cache_in(kwargs)
    if padding is None:
        simple = cache is not None or kwargs.get("position_ids") is None  # or they may mark packed sequences
    else:
        simple = isinstance(padding, Tensor) and padding.ndim == 2
    if simple and len(args) <= 1 and (cache is None or type(cache) is transformers.DynamicCache):
        kwargs["kiln_masking"] = {"padding": None if padding is None else padding.bool()}
    return _original(self, *args, **kwargs)


def _turn(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The tables are [B or 1, S, D], with each angle in both halves."""
    cos, sin = (table.flatten(0, 1)[:, : table.shape[-1] // 2] for table in (cos, sin))
    return kiln.rotary(x.reshape(-1, cos.shape[0], *x.shape[2:]), cos, sin).view(x.shape)


def _attend(self: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, kwargs: dict[str, Any]) -> Tensor:
    """Each is [B, S, H, D]."""
    causal = getattr(self.config, "is_causal", True) if kwargs.get("is_causal") is None else kwargs["is_causal"]
    window, masking = getattr(self.config, "sliding_window", None), kwargs.get("kiln_masking")
    if mask is not None and masking is not None and causal and not (window and k.shape[1] >= window):
        padding = masking["padding"]
        if padding is None or padding.shape[1] == k.shape[1]:
            out: Tensor = kiln.attention(q, k, v, causal=True, scale=self.scaling, mask=padding)
            return out
    if mask is not None and mask.is_floating_point():
        mask = mask.masked_fill(mask == torch.finfo(mask.dtype).min, -torch.inf)
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    causal = causal and mask is None and q.shape[2] > 1
    out = kiln.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=self.scaling, enable_gqa=True)
    return out.transpose(1, 2)


def _attention(
    self: Any,
    hidden_states: Tensor,
    position_embeddings: Any = None,
    attention_mask: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    cache = _cache_in(kwargs)
    unknown = len(args) > 0 or not (cache is None or isinstance(cache, transformers.Cache))
    if unknown or _declines_attention(self) or kwargs.get("output_attentions", self.config.output_attentions):
        return _original(self, hidden_states, position_embeddings, attention_mask, *args, **kwargs)
    shape = (*hidden_states.shape[:-1], -1, self.head_dim)
    q, k, v = (project(hidden_states).view(shape) for project in (self.q_proj, self.k_proj, self.v_proj))
    if hasattr(self, "q_norm"):
        q, k = self.q_norm(q), self.k_norm(k)
    q, k = _turn(q, *position_embeddings), _turn(k, *position_embeddings)
    if cache is not None:
        k, v = (held.transpose(1, 2) for held in cache.update(k.transpose(1, 2), v.transpose(1, 2), self.layer_idx))
    return self.o_proj(_attend(self, q, k, v, attention_mask, kwargs).flatten(2)), None


def _declines_attention(module: Any) -> str | None:
    implementation = module.config._attn_implementation
    if implementation not in ("sdpa", "eager"):
        return f"its implementation is {implementation}, not sdpa or eager"
    if module.attention_dropout > 0:
        return "Kiln's attention has no dropout"
    return f"its heads are wider than {_WIDEST_HEAD}" if module.head_dim > _WIDEST_HEAD else None


# ---- The loss ----


def head(self: Any, input: Tensor, target: Tensor | None = None, **options: Any) -> Tensor:
    """With a target it gives the loss. That is the head's job, since FSDP gathers its weight only for its own calls."""
    if target is None:
        return nn.functional.linear(input, self.weight, self.bias)
    if not _has_plain_weight(self):
        raise TypeError(f"lm_head's weight is a {type(self.weight).__name__}; patch the model with leave=['loss']")
    return kiln.linear_cross_entropy(input, self.weight, target, bias=self.bias, **options)


def _without_ignored(x: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Padding and prompts can be most of a batch. Counting them waits for the GPU, which a graph cannot do."""
    if torch.compiler.is_compiling() or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
        return x, target
    kept = (target.flatten() != ignore_index).nonzero()[:, 0]
    if len(kept) > _MOST_KEPT * target.numel():
        return x, target
    return x.flatten(0, -2).index_select(0, kept), target.flatten()[kept]


class _Headless:
    """Stands in for a model in its class's forward method, whose "logits" are then the final hidden states."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def lm_head(self, hidden_states: Tensor) -> Tensor:
        return hidden_states

    def loss_function(
        self,
        logits: Tensor,
        labels: Tensor,
        vocab_size: int,
        num_items_in_batch: Tensor | int | None = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **unused: Any,
    ) -> Any:
        if shift_labels is None:
            shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        target = shift_labels.to(logits.device).reshape(logits.shape[:-1])
        reduction = "mean" if num_items_in_batch is None else "sum"
        x, target = _without_ignored(logits, target, ignore_index)
        loss = self._model.lm_head(x, target, ignore_index=ignore_index, reduction=reduction)
        if isinstance(num_items_in_batch, Tensor):
            num_items_in_batch = num_items_in_batch.to(loss.device)
        return loss if num_items_in_batch is None else loss / num_items_in_batch


def _causal_lm(self: Any, *args: Any, **kwargs: Any) -> Any:
    fusable = self.training and kwargs.get("labels") is not None and _declines_loss(self) is None
    if not (fusable and hasattr(self.lm_head.forward, "kiln_patch")):
        return _original(self, *args, **kwargs)
    as_dict = self.config.return_dict if kwargs.get("return_dict") is None else kwargs["return_dict"]
    outputs = type(self).forward(_Headless(self), *args, **{**kwargs, "return_dict": True})
    outputs = type(outputs)(**{name: value for name, value in outputs.items() if name != "logits"})
    return outputs if as_dict else outputs.to_tuple()


def _declines_loss(model: Any) -> str | None:
    if hasattr(model, "_loss_function") or model.loss_type != "ForCausalLM":
        return "it has a loss function of its own"
    head, sharded = model.lm_head, type(model.lm_head).__name__ == "FSDPLinear"
    if not sharded and (type(head) is not nn.Linear or _has_hooks(head) or not _has_plain_weight(head)):
        return "its lm_head is not a plain Linear"
    return None


class Replacement(NamedTuple):
    part: Part
    forward: Callable[..., Any]
    declines: Callable[[Any], str | None] = lambda module: None  # why it cannot be used
    reported: bool = True


# By what follows the model's name in that of a class.
REPLACEMENTS = {
    "RMSNorm": Replacement("norm", _norm),
    "Attention": Replacement("attention", _attention, _declines_attention),
    "Model": Replacement("attention", _backbone, reported=False),
    "MLP": Replacement("mlp", _mlp, _declines_activation),
    "Experts": Replacement("experts", _experts, _declines_activation),
    "ForCausalLM": Replacement("loss", _causal_lm, _declines_loss),
}
