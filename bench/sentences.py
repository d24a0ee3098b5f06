"""Sentence embeddings with all-MiniLM-L6-v2's shape and random weights, beside `transformers` compiled in float16."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

import kiln
from bench import timing
from bench.compiled import compile_peer
from bench.part import Figure, Part, Row, Setup, last_operators

LENGTHS = {1: (32, 32), 64: (8, 64)}  # the shortest and the longest sentence of each batch
SETS = 16


class MeanOfTokens(nn.Module):
    def __init__(self, bert: nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: Tensor, valid: Tensor) -> Tensor:
        states: Tensor = self.bert(input_ids=ids, attention_mask=valid).last_hidden_state
        return (states.float() * valid[..., None]).sum(1) / valid.sum(1, keepdim=True)


def job(batch: int, setup: Setup, await_turn: Callable[[], None]) -> Iterator[Row]:
    import transformers  # slow to import, and few parts need it

    device, (shortest, length) = setup.device, LENGTHS[batch]
    width, layers = (24, 1) if setup.rehearsal else (384, 6)
    config = transformers.BertConfig.from_dict(
        {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 12, "intermediate_size": 4 * width}
    )
    reference = MeanOfTokens(transformers.BertModel(config, add_pooling_layer=False)).eval().to(device)
    sets = [torch.randint(config.vocab_size, (batch, length), device=device) for _ in range(SETS)]
    valid = torch.arange(length, device=device) < torch.randint(shortest, length + 1, (batch, 1), device=device)
    expected = reference(sets[0], valid)
    half = copy.deepcopy(reference).half()
    peer = compile_peer(half, [sets[0], valid], await_turn) if setup.compiled_peer else None
    await_turn()

    model = kiln.Transformer.from_state_dict(reference.bert.state_dict(), heads=12, precision="fp16")
    cosine = torch.cosine_similarity(model.embed(sets[0], valid), expected).min().item()
    row: Row = {"name": f"MiniLM, batch {batch}", "length": length, "cosine": cosine, **last_operators()}
    if not cosine >= 0.9999:
        yield {**row, "failed": "its embeddings differ"}
        return
    calls = [partial(model.embed, ids, valid) for ids in sets]
    ours = timing.graphed(device, calls)
    if peer is not None:
        row |= timing.compare(device, ours, timing.graphed(device, [partial(peer, ids, valid) for ids in sets]))
    else:
        row["kiln_us"] = timing.measure(device, ours)
    yield {**row, "kiln_eager_us": timing.measure(device, timing.eager(calls))}


def figures(rows: list[Row]) -> list[Figure]:
    return [Figure("lowest ratio", min(row["ratio"] for row in rows), at_least=1.3)] if "ratio" in rows[0] else []


PART = Part(
    name="sentences",
    title="Sentence embeddings with MiniLM's shape, against transformers compiled in float16, in a CUDA graph",
    columns={"name": "", "cosine": ".6f", "kiln_us": ".1f", "peer_us": ".1f", "ratio": ".3f", "kiln_eager_us": ".1f"},
    jobs=lambda setup: {f"batch {batch}": partial(job, batch) for batch in LENGTHS},
    figures=figures,
)
