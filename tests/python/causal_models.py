"""Tiny random language models of `transformers`, and comparing one with its patched copy."""

import copy

import torch
import transformers

import kiln

VOCABULARY = 96
_SHAPE = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 48, "num_hidden_layers": 2}
_SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1, "pad_token_id": 0}
_ROUTING = {"num_experts_per_tok": 2, "output_router_logits": True, "router_aux_loss_coef": 0.1}
_QWEN_EXPERTS = {**_ROUTING, "num_experts": 4, "moe_intermediate_size": 32}
MODELS = {
    "llama": {"mlp_bias": True},
    "mistral": {"sliding_window": 5},
    "mixtral": {**_ROUTING, "num_local_experts": 4},
    "qwen2": {"tie_word_embeddings": True},
    "qwen2_moe": {**_QWEN_EXPERTS, "shared_expert_intermediate_size": 40},
    "qwen3": {"head_dim": 32},
    "qwen3_moe": {**_QWEN_EXPERTS, "head_dim": 16},
}


def tiny(name, device="cpu", **changes):
    config = transformers.AutoConfig.for_model(name, **_SHAPE | MODELS[name] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    for parameter in model.parameters():
        if parameter.ndim == 1:  # or norms would all be 1, and biases 0
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model.to(device).train()


def patched(model, **options):
    twin = copy.deepcopy(model)
    kiln.patch(twin, **options)
    return twin


def batch(device="cpu", padding=None, length=12):
    ids = torch.randint(1, VOCABULARY, (3, length), device=device)
    if padding is None:
        return {"input_ids": ids, "labels": ids}
    mask = torch.arange(length, device=device) < length - torch.tensor([[0], [3], [7]], device=device)
    mask = mask.flip(1) if padding == "left" else mask
    scored = mask & mask.roll(1, 1)  # what a padded position predicts depends on the implementation
    return {"input_ids": ids * mask, "attention_mask": mask.long(), "labels": ids.where(scored, -100)}


def outcome(model, inputs, forward=None):
    """The loss, the auxiliary loss if there is one, and every gradient, by name."""
    model.zero_grad()
    outputs = (model if forward is None else forward)(**inputs)
    outputs.loss.backward()
    losses = {name: outputs[name].detach() for name in ("loss", "aux_loss") if name in outputs}
    return losses | {name: value.grad for name, value in model.named_parameters() if value.requires_grad}


def errors(got, expected):
    assert got.keys() == expected.keys()
    return {name: ((got[name].float() - value).norm() / value.norm()).item() for name, value in expected.items()}


def assert_alike(got, expected):
    assert not {name: error for name, error in errors(got, expected).items() if not error <= 1e-4}
