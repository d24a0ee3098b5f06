"""Runs the experts of XTuner's V1 models on Kiln. Call install() before building the model."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.distributed.tensor import DTensor

from kiln import _call, _moe
from kiln._call import Options, with_defaults
from kiln._tuning import TuneMode

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["group_gemm", "install", "uninstall"]

_LINEAR = "module.grouped_linear.moe_group_linear"
_replaced: list[tuple[object, str, object]] = []  # each owner, name and former value


def _running(options: Options) -> Options:
    """An expert's rows are new in number at every step, and measuring each new bucket would stall training."""
    return {"tune_mode": TuneMode.RUNNING.value, **with_defaults(options)}


def group_gemm(x: Tensor, weights: Tensor, split_sizes: Tensor, **options: Unpack[Options]) -> Tensor:
    """kiln.group_gemm() as XTuner's GroupGemmProtocol, with RUNNING as its default mode."""
    return _moe.group_gemm(x, weights, split_sizes, **_running(options))


def _xtuner(module: str) -> Any:
    try:
        return importlib.import_module(f"xtuner.v1.{module}")
    except ModuleNotFoundError as error:
        if error.name not in ("xtuner", "xtuner.v1"):
            raise
        raise ModuleNotFoundError(
            "kiln.xtuner needs XTuner 1.0 or later, which has xtuner.v1", name=error.name
        ) from error


def _local_weight(linear: Any, experts: int) -> Tensor:
    """This rank's [experts, out, in], which XTuner keeps flat."""
    weight: Tensor = linear.weight.to_local() if isinstance(linear.weight, DTensor) else linear.weight
    return weight.view(experts, -1, weight.shape[-1])


def _fused_forward(unfused: Callable[..., Tensor], options: Options) -> Callable[..., Tensor]:
    grouped_linear, swiglu = _xtuner(_LINEAR).GroupedLinear, _xtuner("ops.act_fn").native_swiglu

    def is_plain(linear: Any) -> bool:
        """Fusing passes the module by, and with it a subclass's code and any hook."""
        hooked = (
            linear._forward_pre_hooks or linear._forward_hooks or linear._backward_pre_hooks or linear._backward_hooks
        )
        return type(linear) is grouped_linear and not linear.moe_bias and not hooked

    # XTuner finds a method by its name to compile it. The attributes of a compiled one must stay behind.
    @functools.wraps(unfused, updated=())
    def forward(self: Any, x: Tensor, tokens_per_expert: Tensor, decoding: bool) -> Tensor:
        if not (self.moe_act is swiglu and is_plain(self.fused_w1w3) and is_plain(self.fused_w2)):
            return unfused(self, x, tokens_per_expert, decoding)
        gate_up, down = (_local_weight(own, tokens_per_expert.shape[0]) for own in (self.fused_w1w3, self.fused_w2))
        return _moe.group_mlp(x, gate_up, down, tokens_per_expert, **_running(options))

    return forward


def install(*, fused: bool = True, **options: Unpack[Options]) -> None:
    """Makes XTuner's grouped linear layers call group_gemm(), in this process.

    With `fused`, a block of SwiGLU experts without biases or float8 becomes one kiln.group_mlp(). `options` go to every
    call. The mode is RUNNING unless they, or a block of kiln.options(), name another.
    """
    with _call.options(**options):  # refuses a name that is no option
        uninstall()
    product = functools.partial(group_gemm, **options)
    changes: list[tuple[object, str, object]] = [
        (_xtuner(name), "group_gemm", product) for name in ("ops.moe", "ops", _LINEAR)
    ]
    if fused:
        block = _xtuner("module.decoder_layer.moe_decoder_layer").MoEBlock
        changes.append((block, "forward", _fused_forward(block.forward, options)))
    for owner, name, value in changes:
        _replaced.append((owner, name, getattr(owner, name)))
        setattr(owner, name, value)


def uninstall() -> None:
    """Puts back what install() replaced."""
    while _replaced:
        setattr(*_replaced.pop())
