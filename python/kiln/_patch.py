"""kiln.patch(): finds the parts of a Hugging Face model that Kiln can run, and gives each a forward method of its own.

Classes, configurations and parameters stay as they are, so other models and the state dict do too.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from types import MethodType
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from torch.nn import Module

Part = Literal["norm", "attention", "mlp", "experts", "loss"]

_MODELS = {
    "llama": "Llama",
    "mistral": "Mistral",
    "mixtral": "Mixtral",
    "qwen2": "Qwen2",
    "qwen2_moe": "Qwen2Moe",
    "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3Moe",
}


@dataclass(frozen=True)
class PatchReport:
    """By the names of modules: the part that Kiln now runs for each, or why it does not."""

    replaced: dict[str, Part] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = ", ".join(f"{part} x {count}" for part, count in Counter(self.replaced.values()).items())
        names: dict[str, Counter[str]] = {}
        for name, reason in self.left.items():
            names.setdefault(reason, Counter())[name.rpartition(".")[2] or "the model"] += 1
        left = (
            f"left {', '.join(f'{name} x {count}' for name, count in counts.items())}: {reason}"
            for reason, counts in names.items()
        )
        return "\n".join([f"replaced {parts or 'nothing'}", *left])


def _kind_of(module: Module) -> str | None:
    """Such as "MLP", if the module's forward method is that of a supported model's class. FSDP makes subclasses."""
    owner = next(kind for kind in type(module).__mro__ if "forward" in vars(kind))
    for folder, prefix in _MODELS.items():
        if owner.__module__ == f"transformers.models.{folder}.modeling_{folder}":
            return owner.__name__.removeprefix(prefix)
    return None


def _is_patched(module: Module) -> bool:
    function = getattr(module.forward, "__func__", None)
    return function is not None and getattr(function, "kiln_patch", None) is function


def _is_wrapped(module: Module) -> bool:
    return getattr(module.forward, "__func__", None) is not type(module).forward


def _install(module: Module, replacement: Any) -> None:
    original = type(module).forward

    @functools.wraps(original)  # generate() and Trainer read its signature
    def forward(self: Module, *args: Any, **kwargs: Any) -> Any:
        return replacement(self, *args, **kwargs)

    vars(forward)["kiln_patch"] = forward  # so that a wrapper which copies this is told apart
    vars(module)["forward"] = MethodType(forward, module)


def patch(model: Module, *, leave: Collection[Part] = ()) -> PatchReport:
    """Runs a Llama, Mistral, Mixtral or Qwen model of `transformers` on Kiln's kernels, but for the parts in `leave`.

    Attention includes the rotary embedding. With the loss replaced, a model in training mode that is given labels
    returns no logits.
    """
    import torch

    from kiln._patched import REPLACEMENTS, head

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if isinstance(leave, str) or not set(leave) <= set(get_args(Part)):
        raise ValueError(f"leave is {leave!r}; it must be a collection of these: {', '.join(get_args(Part))}")
    kinds = {name: _kind_of(module) for name, module in model.named_modules()}
    if not any(kinds.values()):
        raise ValueError(f"{type(model).__name__} has no part of these models: {', '.join(_MODELS.values())}")

    unpatch(model)
    report = PatchReport()
    for name, module in model.named_modules():
        found = REPLACEMENTS.get(kinds[name] or "")
        if found is None:
            fused = _is_patched(module) or report.replaced.get(name.rpartition(".")[0]) == "mlp"
            if next(module.parameters(recurse=False), None) is not None and not fused:
                report.left[name] = "not a part that Kiln replaces"
            continue
        forwards = {module: found.forward}
        if found.part == "loss":
            forwards[module.get_submodule("lm_head")] = head
        reason = "as asked" if found.part in leave else found.declines(module)
        if reason is None and any(map(_is_wrapped, forwards)):
            reason = "another library has replaced a forward method"
        if reason is None:
            for each, forward in forwards.items():
                _install(each, forward)
        if found.reported and reason is None:
            report.replaced[name] = found.part
        elif found.reported and reason is not None:
            report.left[name] = reason
    return report


def unpatch(model: Module) -> None:
    """Undoes patch(). A module whose forward method has since been wrapped by another library stays as it is."""
    for module in model.modules():
        if _is_patched(module):
            del vars(module)["forward"]
