"""Kiln's error on GPT-2 beside that of PyTorch's own float16, both against float64."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

import kiln
from bench.part import Figure, Part, Row, Setup, last_operators

TRAINED_MODEL = "distilbert/distilgpt2"
BLOCKS = (1, 2)
BATCH, LENGTH = 4, 384
SAMPLE_FORMAT = {"kiln_bench_sample": "1"}


def trained_sample() -> dict[str, Tensor]:
    """Two trained blocks and the final norm, and as "x" what enters them on English text. All rounded to float16."""
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(TRAINED_MODEL, dtype=torch.float32)
    text = " ".join((Path(__file__).parent.parent / "LICENSE").read_text(encoding="utf-8").split())
    ids = torch.tensor(AutoTokenizer.from_pretrained(TRAINED_MODEL).encode(text, verbose=False)[: BATCH * LENGTH])
    with torch.no_grad():
        sample = {"x": model(ids.view(BATCH, LENGTH), output_hidden_states=True).hidden_states[BLOCKS[0]]}
    sample |= model.ln_f.state_dict(prefix="ln_f.")
    for i, block in enumerate(BLOCKS):
        sample |= model.h[block].state_dict(prefix=f"h.{i}.")
    return {name: tensor.half().contiguous() for name, tensor in sample.items()}


def save_sample(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(trained_sample(), path, metadata=SAMPLE_FORMAT)


def load_sample(path: Path) -> dict[str, Tensor]:
    with safetensors.safe_open(path, "pt") as file:
        if file.metadata() != SAMPLE_FORMAT:
            raise ValueError(f"{path} was not written by this version's --save-sample")
    return safetensors.torch.load_file(path)


def compare(name: str, ours: Tensor, half: Tensor, exact: Tensor) -> Row:
    row: Row = {"name": name, **last_operators()}
    for who, result in (("kiln", ours), ("peer", half)):
        error = (result.double() - exact).abs()
        row |= {f"{who}_rms": error.square().mean().sqrt().item(), f"{who}_max": error.max().item()}
    row |= {f"{norm}_ratio": row[f"kiln_{norm}"] / row[f"peer_{norm}"] for norm in ("rms", "max")}
    if not (ours.isfinite().all() and half.isfinite().all()):
        row["failed"] = "a result is not finite"
    return row


def to_kiln(model: Any) -> kiln.Transformer:
    """The precision is named, since a model that misses the default budget would be escalated off the tensor cores."""
    heads = model.config.n_head
    return kiln.Transformer.from_state_dict(model.state_dict(), heads=heads, causal=True, precision="fp16")


def trained_blocks(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    from transformers import GPT2Config, GPT2Model

    sample = load_sample(setup.sample) if setup.sample else trained_sample()
    x = sample.pop("x").to(setup.device)
    if setup.rehearsal:
        x = x[:1, :8]
    config = GPT2Config(n_layer=len(BLOCKS), vocab_size=8, bos_token_id=0, eos_token_id=0, use_cache=False)
    model: Any = GPT2Model(config)
    embeddings = {name: torch.zeros_like(model.get_parameter(name)) for name in ("wte.weight", "wpe.weight")}
    model.load_state_dict(sample | embeddings)
    model.to(setup.device).eval()
    ours = to_kiln(model)
    exact, half = (model.to(dtype)(inputs_embeds=x.to(dtype)) for dtype in (torch.float64, torch.float16))
    await_turn()
    yield compare("two distilgpt2 blocks", ours(x.float()), half.last_hidden_state, exact.last_hidden_state)


def random_gpt2(setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=1, n_embd=32, n_head=2) if setup.rehearsal else GPT2Config()
    with torch.device(setup.device):
        model: Any = GPT2LMHeadModel(config)
        ids = torch.randint(config.vocab_size, (2, 8 if setup.rehearsal else config.n_positions))
    ours = to_kiln(model.eval())
    exact, half = (model.to(dtype)(ids, output_hidden_states=True) for dtype in (torch.float64, torch.float16))
    await_turn()
    yield compare("random GPT-2, hidden", ours(ids), half.hidden_states[-1], exact.hidden_states[-1])
    yield compare("random GPT-2, logits", ours.logits(ids), half.logits, exact.logits)


def figures(rows: list[Row]) -> list[Figure]:
    worst = max(max(row["rms_ratio"], row["max_ratio"]) for row in rows)
    return [Figure("largest error, as a multiple of PyTorch's", worst, at_most=2.0)]


PART = Part(
    name="accuracy",
    title="Error against float64, beside that of PyTorch in float16",
    columns={
        "name": "",
        "kiln_rms": ".2e",
        "peer_rms": ".2e",
        "rms_ratio": ".2f",
        "kiln_max": ".2e",
        "peer_max": ".2e",
        "max_ratio": ".2f",
        "families": "",
    },
    jobs=lambda setup: {"two distilgpt2 blocks": trained_blocks, "random GPT-2": random_gpt2},
    figures=figures,
)
