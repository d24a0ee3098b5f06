"""A training step of a Hugging Face Llama in bfloat16, after kiln.patch(), against eager PyTorch and torch.compile."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import kiln
from bench import errors, timing
from bench.compiled import compile_peer, enable_training
from bench.part import Figure, Part, Row, Setup

SHAPE = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256, "num_hidden_layers": 4}
REHEARSED_SHAPE = {"hidden_size": 64, "intermediate_size": 64, "vocab_size": 100, "num_hidden_layers": 1}
SEQUENCES, LENGTH = 4, 4096
MOST_DIFFERENCE = 0.05  # from eager PyTorch, in the norm of any gradient; both round to bfloat16 at every step


class Loss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Any:
        return self.model(input_ids=ids, labels=ids, use_cache=False).loss


def llama(setup: Setup) -> Loss:
    import transformers

    shape: dict[str, Any] = REHEARSED_SHAPE if setup.rehearsal else SHAPE
    config = transformers.LlamaConfig(**shape, num_attention_heads=32, num_key_value_heads=8)
    with torch.device(setup.device):
        return Loss(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)).train()


def step(model: Loss, forward: Callable[[Tensor], Tensor], ids: Tensor) -> list[Tensor]:
    loss = forward(ids)
    return [loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))]


def job(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    enable_training()
    model = llama(setup)
    patched = copy.deepcopy(model)
    kiln.patch(patched)
    shape = (2, 8) if setup.rehearsal else (SEQUENCES, LENGTH)
    ids = torch.randint(model.get_parameter("model.lm_head.weight").shape[0], shape, device=setup.device)
    peers: dict[str, Callable[[Tensor], Tensor]] = {"eager": model}
    if setup.compiled_peer:
        peers["torch.compile"] = compile_peer(model, [ids], await_turn)
    await_turn()

    def gibibytes(call: Callable[[], object]) -> float:
        """At the peak, with the weights."""
        return (timing.peak_bytes(setup.device, call)[1] + sum(p.nbytes for p in model.parameters())) / 2**30

    ours = partial(step, patched, patched, ids)
    difference = errors.worst_in_norm(ours(), [value.float() for value in step(model, model, ids)])
    if not difference <= MOST_DIFFERENCE:
        yield {"name": "eager", "failed": f"a gradient differs from eager PyTorch's by {difference:.3g} of its norm"}
        return
    for name, peer in peers.items():
        theirs = partial(step, model, peer, ids)
        times = timing.compare(setup.device, timing.eager([ours]), timing.eager([theirs]))
        memory = {"kiln_gib": gibibytes(ours), "peer_gib": gibibytes(theirs)}
        yield {"name": name, **times, **memory, "difference": difference}


def figures(rows: list[Row]) -> list[Figure]:
    least = {"eager": 1.25, "torch.compile": 1.08}
    ratios = [Figure(f"ratio to {row['name']}", row["ratio"], at_least=least[row["name"]]) for row in rows]
    return [*ratios, Figure("share of eager's memory", rows[0]["kiln_gib"] / rows[0]["peer_gib"], at_most=0.5)]


PART = Part(
    name="training",
    title="A Llama's forward and backward passes, patched",
    columns={
        "name": "",
        "kiln_us": ".0f",
        "peer_us": ".0f",
        "ratio": ".3f",
        "kiln_gib": ".1f",
        "peer_gib": ".1f",
        "difference": ".4f",
    },
    jobs=lambda setup: {"llama": job},
    figures=figures,
)
