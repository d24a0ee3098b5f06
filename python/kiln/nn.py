"""Modules that take the place of PyTorch's. Each is a subclass of the one it replaces, with the same state dict."""

from typing import Any, cast

import torch
from torch import Tensor

from kiln._loss import linear_cross_entropy
from kiln._moe import moe
from kiln._operations import embedding
from kiln._products import linear, mlp
from kiln._rows import GATED, Reduction, activation, cross_entropy, layernorm, rmsnorm, softmax
from kiln._rows import Activation as ActivationName

__all__ = [
    "GELU",
    "MLP",
    "Activation",
    "CrossEntropyLoss",
    "Embedding",
    "LayerNorm",
    "Linear",
    "LinearCrossEntropyLoss",
    "MoE",
    "RMSNorm",
    "SiLU",
    "Softmax",
]


def _normalise(
    norm: Any,
    shape: tuple[int, ...],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    eps: float,
    prenorm: bool,
) -> Any:
    rank = len(shape)
    if x.shape[-rank:] != shape:
        raise ValueError(f"x is {tuple(x.shape)}; it must end with the normalized_shape, {shape}")
    if rank == 1:
        return norm(x, weight, bias, residual, eps=eps, prenorm=prenorm)
    flat = [None if tensor is None else tensor.flatten(-rank) for tensor in (x, weight, bias, residual)]
    result = norm(*flat, eps=eps, prenorm=prenorm)
    return tuple(tensor.view(x.shape) for tensor in result) if prenorm else result.view(x.shape)


class RMSNorm(torch.nn.RMSNorm):
    def forward(self, x: Tensor, residual: Tensor | None = None, *, prenorm: bool = False) -> Any:
        """Normalises x + residual. With `prenorm` it also returns that sum."""
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps  # PyTorch's choice, for halves too
        return _normalise(rmsnorm, self.normalized_shape, x, self.weight, None, residual, eps, prenorm)


class LayerNorm(torch.nn.LayerNorm):
    def forward(self, input: Tensor, residual: Tensor | None = None, *, prenorm: bool = False) -> Any:
        """Normalises input + residual. With `prenorm` it also returns that sum."""
        return _normalise(layernorm, self.normalized_shape, input, self.weight, self.bias, residual, self.eps, prenorm)


class Softmax(torch.nn.Softmax):
    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 0:
            return self.forward(input[None])[0]
        dim = self.dim
        if dim is None:
            dim = 0 if input.ndim in (0, 1, 3) else 1  # as PyTorch has it
        return softmax(input) if dim == -1 else softmax(input.transpose(dim, -1)).transpose(dim, -1)


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """For class indices, not probabilities. As in PyTorch, the classes are dimension 1. The loss is float32."""

    def __init__(
        self,
        *args: Any,
        z_loss: float = 0.0,
        softcap: float | None = None,
        inplace_backward: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.z_loss, self.softcap, self.inplace_backward = z_loss, softcap, inplace_backward

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input.movedim(1, -1) if input.ndim > 2 else input,
            target,
            weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=cast(Reduction, self.reduction),
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            softcap=self.softcap,
            inplace_backward=self.inplace_backward,
        )


class LinearCrossEntropyLoss(torch.nn.CrossEntropyLoss):
    """The loss of linear(input, weight, bias), whose classes are the last dimension. Its own weight is the classes'."""

    def __init__(
        self,
        *args: Any,
        z_loss: float = 0.0,
        softcap: float | None = None,
        chunk_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.z_loss, self.softcap, self.chunk_size = z_loss, softcap, chunk_size

    def forward(self, input: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None = None) -> Tensor:  # type: ignore[override]
        return linear_cross_entropy(
            input,
            weight,
            target,
            bias=bias,
            class_weight=self.weight,
            ignore_index=self.ignore_index,
            reduction=cast(Reduction, self.reduction),
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            softcap=self.softcap,
            chunk_size=self.chunk_size,
        )


class Embedding(torch.nn.Embedding):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.padding_idx is not None or self.max_norm is not None or self.scale_grad_by_freq or self.sparse:
            raise NotImplementedError("Kiln's Embedding has no padding_idx, max_norm, scale_grad_by_freq or sparse")

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight) if input.ndim else embedding(input[None], self.weight)[0]


def _elementwise(x: Tensor, name: ActivationName) -> Tensor:
    """The library works on rows, so a 0-d tensor goes as a row of one."""
    return activation(x, name) if x.ndim else activation(x[None], name)[0]


class GELU(torch.nn.GELU):
    def forward(self, input: Tensor) -> Tensor:
        return _elementwise(input, "gelu_tanh" if self.approximate == "tanh" else "gelu")


class SiLU(torch.nn.SiLU):
    """It never works in place."""

    def forward(self, input: Tensor) -> Tensor:
        return _elementwise(input, "silu")


class Activation(torch.nn.Module):
    """Any of kiln.activation()'s."""

    def __init__(self, name: ActivationName) -> None:
        super().__init__()
        self.name: ActivationName = name

    def forward(self, x: Tensor, up: Tensor | None = None) -> Tensor:
        return activation(x, self.name, up)

    def extra_repr(self) -> str:
        return self.name


class Linear(torch.nn.Linear):
    """With an activation fused in, if one is named. A gated one gives out_features / 2 values."""

    def __init__(self, *args: Any, activation: ActivationName | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation = activation

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias, activation=self.activation)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", activation={self.activation}" if self.activation else "")


class MLP(torch.nn.Module):
    """fc2(activation(fc1(x))). Under a gated activation, fc1 has twice hidden_features rows, the gates first."""

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        *,
        activation: ActivationName = "gelu",
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        rows = 2 * hidden_features if activation in GATED else hidden_features
        self.fc1 = Linear(in_features, rows, bias, device, dtype, activation=activation)
        self.fc2 = Linear(hidden_features, in_features if out_features is None else out_features, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.fc1, self.fc2
        return mlp(x, first.weight, second.weight, activation=first.activation, bias1=first.bias, bias2=second.bias)


class MoE(torch.nn.Module):
    """A router, and `experts` MLPs without biases, of which each token takes `top_k`. See kiln.moe()."""

    def __init__(
        self,
        features: int,
        hidden_features: int,
        experts: int,
        top_k: int,
        *,
        activation: ActivationName = "swiglu",
        normalize: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 1 <= top_k <= experts:
            raise ValueError(f"top_k is {top_k}; it must be from 1 to the {experts} experts")
        self.top_k, self.normalize = top_k, normalize
        self.activation: ActivationName = activation
        rows = 2 * hidden_features if activation in GATED else hidden_features
        self.router = Linear(features, experts, False, device, dtype)
        self.gate_up_weight = torch.nn.Parameter(torch.empty(experts, rows, features, device=device, dtype=dtype))
        self.down_weight = torch.nn.Parameter(
            torch.empty(experts, features, hidden_features, device=device, dtype=dtype)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Each expert starts as a pair of torch.nn.Linear would."""
        for weight in (self.gate_up_weight, self.down_weight):
            bound = max(weight.shape[-1], 1) ** -0.5
            torch.nn.init.uniform_(weight, -bound, bound)

    def forward(self, x: Tensor, *, return_router_logits: bool = False) -> Any:
        """The logits are what a loss that balances the experts' load needs."""
        logits = self.router(x)
        out = moe(
            x,
            logits,
            self.gate_up_weight,
            self.down_weight,
            top_k=self.top_k,
            activation=self.activation,
            normalize=self.normalize,
        )
        return (out, logits) if return_router_logits else out

    def extra_repr(self) -> str:
        return f"hidden_features={self.down_weight.shape[-1]}, top_k={self.top_k}, activation={self.activation}"
