"""BERT and torch.nn.TransformerEncoder, against their own implementations."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from checks import assert_close, download, run_program
from encoders import ENCODERS, PAIRS, SENTENCES, encoder_and_input, tiny_bert
from safetensors.torch import load_file, save_file
from torch import nn

import kiln
from bench import stack


@pytest.mark.parametrize("settings", ENCODERS, ids=" ".join)
def test_torch_encoder(device, settings):
    encoder, x, valid, expected = encoder_and_input(**settings)
    model = kiln.Transformer.from_torch(encoder, causal=settings.get("causal", False), device=device)
    x, valid = x.to(device), valid.to(device)
    assert_close(model(x, valid, precision="ieee").cpu(), expected)
    assert stack.budget_used(model(x, valid).cpu(), expected) <= 1


@pytest.mark.parametrize(
    ("option", "settings", "norm"),
    [
        ("batch_first", {"batch_first": False}, None),
        ("activation", {"activation": torch.tanh}, None),
        ("norm", {}, nn.RMSNorm(8)),
        ("eps", {}, nn.LayerNorm(8, eps=0.1)),
    ],
)
def test_torch_options_are_refused_by_name(option, settings, norm):
    layer = nn.TransformerEncoderLayer(8, 2, 16, **{"batch_first": True, **settings})
    encoder = nn.TransformerEncoder(layer, 1, norm, enable_nested_tensor=False)
    with pytest.raises(ValueError, match=option):
        kiln.Transformer.from_torch(encoder)


def test_torch_weights_alone_are_not_enough():
    with pytest.raises(ValueError, match="activation is unknown"):
        kiln.Transformer.from_state_dict(encoder_and_input()[0].state_dict(), heads=2, causal=False)


@pytest.fixture
def bert(tmp_path):
    model, inputs = tiny_bert()
    model.save_pretrained(tmp_path)
    return model, inputs


def test_bert_classifier(device, bert, tmp_path):
    reference, (ids, mask, types) = bert
    model = kiln.Transformer.from_pretrained(tmp_path, precision="ieee")
    for given in (types, None):
        expected = reference(ids, mask, given, output_hidden_states=True)
        inputs, typed = (ids.to(device), mask.to(device)), None if given is None else given.to(device)
        assert_close(model(*inputs, token_type_ids=typed).cpu(), expected.hidden_states[-1].double() * mask[..., None])
        assert_close(model.logits(*inputs, token_type_ids=typed).cpu(), expected.logits.double())
    with pytest.raises(ValueError, match="type id 2"):
        model(ids.to(device), token_type_ids=types.to(device) + 1)
    with pytest.raises(ValueError, match="no language head"):
        model.logits(ids, last=True)


def test_the_command_runs_a_classifier(bert, tmp_path):
    reference, (ids, mask, types) = bert
    save_file({"ids": ids, "mask": mask == 1, "type_ids": types}, tmp_path / "in")
    flags = ["--device", "cpu", "-i", tmp_path / "in", "-o", tmp_path / "out", "--logits", "--pooled"]
    run_program(Path(kiln.__file__).with_name("kiln"), "run", tmp_path, *flags)
    found = load_file(tmp_path / "out")
    assert_close(found["logits"], reference(ids, mask, types).logits.double())
    assert_close(found["pooled"], found["out"].double().sum(1) / mask.sum(1, keepdim=True))


def test_bert_with_old_names_and_a_pretraining_head(bert, tmp_path):
    reference, (ids, _, _) = bert
    old = {"cls.predictions.bias": torch.zeros(3)}
    for name, tensor in load_file(tmp_path / "model.safetensors").items():
        old[name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")] = tensor
    save_file(old, tmp_path / "model.safetensors")
    assert_close(kiln.Transformer.from_pretrained(tmp_path)(ids), reference.bert(ids).last_hidden_state.double())


def write_modules(folder, pooling, *others):
    kinds = ["Transformer", "Pooling", *others]
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": f"{i}_{kind}"} for i, kind in enumerate(kinds)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))


POOLINGS = {
    "pooling_mode_mean_tokens": lambda states: states.mean(0),
    "pooling_mode_max_tokens": lambda states: states.amax(0),
    "pooling_mode_cls_token": lambda states: states[0],
    "pooling_mode_lasttoken": lambda states: states[-1],
}


@pytest.mark.parametrize("mode", POOLINGS)
def test_pooling_follows_the_folder(device, bert, tmp_path, mode):
    reference, (ids, mask, _) = bert
    states = reference.bert(ids, mask).last_hidden_state.double()
    expected = torch.stack([POOLINGS[mode](rows[kept == 1]) for rows, kept in zip(states, mask, strict=True)])
    for others, wanted in (((), expected), (("Normalize",), nn.functional.normalize(expected))):
        write_modules(tmp_path, {name: name == mode for name in POOLINGS}, *others)
        model = kiln.Transformer.from_pretrained(tmp_path, precision="ieee")
        assert_close(model.embed(ids.to(device), mask.to(device)).cpu(), wanted)


@pytest.mark.parametrize(
    ("word", "pooling", "others"),
    [
        ("Dense", {"pooling_mode": "mean"}, ["Dense"]),
        ("weightedmean", {"pooling_mode_weightedmean_tokens": True}, []),
        ("2 pooling modes", {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True}, []),
    ],
)
def test_other_poolings_are_refused_by_name(bert, tmp_path, word, pooling, others):
    write_modules(tmp_path, pooling, *others)
    with pytest.raises((ValueError, NotImplementedError), match=word):
        kiln.Transformer.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("position_embedding_type", "relative_key"), ("hidden_act", "mish"), ("architectures", ["BertForMultipleChoice"])],
)
def test_bert_options_are_refused_by_name(bert, tmp_path, key, value):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), key: value}))
    with pytest.raises((ValueError, NotImplementedError), match=key):
        kiln.Transformer.from_pretrained(tmp_path)


def test_minilm_embeds_sentences(device):
    folder = download("sentence-transformers/all-MiniLM-L6-v2")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    expected = nn.functional.normalize((states * batch.attention_mask[..., None]).sum(1))
    model = kiln.Transformer.from_pretrained(folder, device=device, precision="fp16")
    found = model.embed(batch.input_ids.to(device), batch.attention_mask.to(device)).cpu()
    assert (found * expected).sum(1).min() >= 0.9999
    assert_close(found.norm(dim=1), torch.ones(len(SENTENCES)).double())


def test_minilm_ranks_pairs(device):
    folder = download("cross-encoder/ms-marco-MiniLM-L6-v2")
    batch = transformers.AutoTokenizer.from_pretrained(folder)(*PAIRS, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits
    model, batch = kiln.Transformer.from_pretrained(folder, device=device, precision="fp16"), batch.to(device)
    found = model.logits(batch.input_ids, batch.attention_mask, token_type_ids=batch.token_type_ids).cpu()
    assert torch.equal(found.argsort(0), expected.argsort(0))
    assert (found - expected).abs().max() <= 0.02
