"""examples/llama.c, against the greedy tokens of `transformers`."""

import os
import re
import subprocess

import pytest
import torch
import transformers
from checks import BUILD, download, run_program

LLAMA = BUILD / "examples/llama"
PROMPTS = [[5, 17, 3], [40, 2, 9, 9, 61, 8, 30, 77, 12, 1, 50, 23, 6, 19]]  # the second's answer crosses a page

pytestmark = pytest.mark.skipif(not LLAMA.exists(), reason="the example was not built beside this package")


def decode(folder, prompts, count, *through, **environment):
    words = [",".join(map(str, prompt)) for prompt in prompts]
    lines = run_program(*through, LLAMA, folder, count, *words, env={**os.environ, **environment}).splitlines()
    return [[int(token) for token in line.split(",")] for line in lines]


def shortfall(model, prompt, answer):
    """How far the answer's worst token is below the likeliest, in standard deviations of the logits."""
    with torch.no_grad():
        logits = model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]
    return ((logits.max(-1).values - logits[range(len(answer)), answer]).max() / logits.std()).item()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Its weights are large, so that each token depends on those before it, and exact in float16."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=96, num_hidden_layers=2, head_dim=32, initializer_range=0.15, **sizes)
    model, folder = transformers.LlamaForCausalLM(config).eval().half(), tmp_path_factory.mktemp("llama")
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    model.save_pretrained(folder, max_shard_size="100KB")
    return transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32), folder


@pytest.mark.parametrize("place", ["cpu", "simulator", "gpu"])
def test_a_tiny_model(tiny, place):
    model, folder = tiny
    through = [BUILD / "tests/simulate"] if place == "simulator" else []
    if (place == "gpu" and not torch.cuda.is_available()) or not all(path.exists() for path in through):
        pytest.skip(f"there is no {place}")
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if place == "cpu" else {}
    answers = decode(folder, PROMPTS, 5 if through else 40, *through, **hidden)
    for prompt, answer in zip(PROMPTS, answers, strict=True):
        assert len(set(answer)) > 2
        assert shortfall(model, prompt, answer) <= (0 if place == "cpu" else 0.02)  # a near tie in float16


def test_a_trained_model_gives_the_same_tokens():
    folder = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode("Gravity is")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=5, do_sample=False)[0, len(prompt) :].tolist()
    assert decode(folder, [prompt], 5, CUDA_VISIBLE_DEVICES="") == [expected]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["0", "1"], "usage"),
        (["3", "1,96"], "token ids: 1,96"),
        (["3", "1,"], "token ids"),
        (["4095", "1,2"], "too many"),
    ],
)
def test_bad_arguments_are_named(tiny, words, message):
    done = subprocess.run([LLAMA, tiny[1], *words], capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(message, done.stderr)
