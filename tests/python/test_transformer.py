"""kiln.Transformer against PyTorch and `transformers`."""

import numpy as np
import pytest
import torch
import transformers
from checks import assert_close, assert_ran, families, needs_gpu, on_hopper
from safetensors.torch import save_file

import kiln
from bench import stack

CASE = stack.Case(batch=3, length=40, width=128, heads=2, layers=2)


def random_stack(device, causal=True):
    reference = stack.Reference(CASE._replace(causal=causal)).requires_grad_(False)
    reference.perturb_norms()
    return reference.to(device)


def random_input(device):
    """Any token may be masked but the first, since the reference has no answer for a query that sees no key."""
    valid = torch.rand(CASE.batch, CASE.length) < 0.8
    valid[:, 0] = True
    return torch.randn(CASE.batch, CASE.length, CASE.width).to(device), valid.to(device)


@pytest.mark.parametrize("causal", [False, True])
def test_stack(device, causal):
    reference = random_stack(device, causal)
    model = kiln.Transformer.from_state_dict(reference.state_dict(), heads=CASE.heads, causal=causal)
    x, valid = random_input(device)
    exact = reference.double()(x.double(), valid)

    assert_close(model(x, valid, precision="ieee"), exact)
    assert_ran("transformer", device, "steps")
    assert "gemm_sm90" not in families()

    out = model(x.masked_fill(~valid[..., None], torch.nan), valid)
    assert stack.budget_used(out, exact) <= 1
    assert (out[~valid] == 0).all()
    assert (families() == ["transformer_whole_sm90"]) == on_hopper(device)


def test_the_weights_are_copied_and_may_need_gradients():
    reference = random_stack("cpu").requires_grad_()
    model = kiln.Transformer.from_state_dict(dict(reference.named_parameters()), heads=CASE.heads, causal=True)
    x, valid = random_input("cpu")
    before = model(x, valid)
    reference.final_norm.weight.data.zero_()
    assert torch.equal(model(x, valid.long()), before)


def test_numpy():
    reference = random_stack("cpu")
    state = {name: tensor.numpy() for name, tensor in reference.state_dict().items()}
    model = kiln.Transformer.from_state_dict(state, heads=CASE.heads, causal=True)
    x, valid = random_input("cpu")
    out = model(x.numpy(), valid.numpy())
    assert type(out) is np.ndarray
    assert_close(out, reference.double()(x.double(), valid))


def test_one_safetensors_file(tmp_path):
    reference = random_stack("cpu")
    save_file(reference.state_dict(), tmp_path / "stack.safetensors")
    model = kiln.Transformer.from_pretrained(tmp_path / "stack.safetensors", heads=CASE.heads, causal=True)
    x, valid = random_input("cpu")
    assert_close(model(x, valid), reference.double()(x.double(), valid))


def test_a_padded_batch_gets_each_sequences_next_token(device, tiny_gpt2, folder):
    model, ids = kiln.Transformer.from_pretrained(folder, precision="ieee"), torch.tensor([[3, 7, 5], [9, 4, 0]])
    found = model.logits(ids.to(device), (ids != 0).to(device), last=True)
    assert_close(found, tiny_gpt2(ids).logits[[0, 1], [2, 1]].double().to(device))


def test_properties(folder):
    properties = kiln.Transformer.from_pretrained(folder).properties
    assert [properties[key] for key in ("width", "vocabulary", "causal", "labels")] == [64, 99, 1, 0]


def test_a_model_refuses_the_options_that_only_a_call_has(folder):
    with pytest.raises(TypeError, match="'tune_mode'; a model's only options are"):
        kiln.Transformer.from_pretrained(folder, tune_mode="static")


def test_cuda_means_the_current_gpu(folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 5)
    asked = []
    monkeypatch.setattr(kiln._native, "load_model", lambda path, options: asked.append(options[0]))
    monkeypatch.setattr(kiln._native, "model_property", lambda model, key: 0)
    for device in ("cuda", "cuda:0"):
        kiln.Transformer.from_pretrained(folder, device=device)
    assert asked == [5, 0]


def test_gpt2_folder_follows_its_input_to_any_device(device, tiny_gpt2, folder):
    model = kiln.Transformer.from_pretrained(folder, precision="ieee")
    assert "layers=2, width=64, heads=2" in repr(model)
    ids = torch.randint(99, (2, 11))
    expected = tiny_gpt2(ids, output_hidden_states=True)
    assert_close(model(ids.to(device)).cpu(), expected.hidden_states[-1].double())
    assert_close(model.logits(ids.to(device)).cpu(), expected.logits.double())
    assert_close(model.logits(ids.to(device).int(), last=True).cpu(), expected.logits[:, -1].double())
    assert_ran("transformer", device, "steps")


def test_gpt2_state_dict(tiny_gpt2):
    ids = torch.randint(99, (1, 16))
    model = kiln.Transformer.from_state_dict(tiny_gpt2.state_dict(), heads=2)
    assert_close(model.logits(ids), tiny_gpt2(ids).logits.double())


@pytest.mark.parametrize("bad", [-1, 99, 2**32 + 1])
def test_a_token_out_of_range_is_refused(device, folder, bad):
    model = kiln.Transformer.from_pretrained(folder, device=device)
    with pytest.raises(ValueError, match=str(bad)):
        model(torch.tensor([[1, bad]], device=device))


@needs_gpu
def test_tokens_in_a_graph(folder):
    model = kiln.Transformer.from_pretrained(folder, device="cuda")
    ids, graph = torch.randint(99, (2, 11), device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = model.logits(ids)
    ids.random_(99)
    graph.replay()
    assert torch.equal(out, model.logits(ids))


def test_refusals(tmp_path, folder):
    state = random_stack("cpu").state_dict()
    model = kiln.Transformer.from_state_dict(state, heads=2, causal=True)
    with pytest.raises(ValueError, match="128"):
        model(torch.ones(1, 4, 96))
    with pytest.raises(ValueError, match="empty"):
        kiln.Transformer.from_state_dict({}, heads=2)
    del state["layers.1.ffn_in.bias"]
    with pytest.raises(ValueError, match=r"layers\.1\.ffn_in\.bias"):
        kiln.Transformer.from_state_dict(state, heads=2, causal=True)
    with pytest.raises(OSError, match="absent"):
        kiln.Transformer.from_pretrained(str(tmp_path / "absent"))
    with pytest.raises(ValueError, match="device is 'mps'"):
        kiln.Transformer.from_pretrained(folder, device="mps")


def test_distilgpt2(distilgpt2):
    text = "The kiln is fired for three days, and the potter does not sleep until it has begun to cool. " * 4
    ids = transformers.AutoTokenizer.from_pretrained(distilgpt2)(text, return_tensors="pt").input_ids[:, :64]
    with torch.no_grad():
        expected = transformers.AutoModelForCausalLM.from_pretrained(distilgpt2, dtype=torch.float32)(ids).logits
    logits = kiln.Transformer.from_pretrained(distilgpt2).logits(ids)
    assert_ran("transformer", "cpu")
    assert logits.shape == (1, 64, 50257)
    assert torch.equal(logits.topk(5).indices, expected.topk(5).indices)
    assert (logits - expected).abs().max() <= 1e-3 * expected.abs().max()
