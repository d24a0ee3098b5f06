"""Peers from torch.compile, which are compiled while other jobs prepare and first run in the job's own turn."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor


def enable_training() -> None:
    """Records gradients, and has a backward pass compiled with its forward pass, before the job's turn."""
    torch.set_grad_enabled(True)
    torch._functorch.config.force_non_lazy_backward_lowering = True


def compile_peer(
    peer: torch.nn.Module, inputs: Sequence[Tensor], await_turn: Callable[[], None]
) -> Callable[..., Tensor]:
    """Compiles now, but waits to run: the first run tunes its kernels, and a shared GPU would mislead that."""

    def inductor_then_wait(graph: torch.fx.GraphModule, examples: list[Tensor]) -> Any:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, examples)
        await_turn()
        return compiled

    peer(*inputs)  # loads the vendor's libraries
    torch.cuda.empty_cache()  # for the jobs that prepare alongside
    compiled: Callable[..., Tensor] = torch.compile(peer, backend=inductor_then_wait, fullgraph=True, dynamic=False)
    compiled(*inputs)
    return compiled
