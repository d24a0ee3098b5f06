import os

import pytest
import torch
from checks import download, needs_gpu


@pytest.fixture(autouse=True, scope="session")
def predictable_choices(tmp_path_factory):
    os.environ["KILN_TUNE_MODE"] = "static"
    os.environ["KILN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def tiny_gpt2():
    import transformers  # slow, and most tests do without it

    torch.manual_seed(1)
    config = transformers.GPT2Config(vocab_size=99, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)


@pytest.fixture(scope="session")
def folder(tiny_gpt2, tmp_path_factory):
    path = tmp_path_factory.mktemp("gpt2")
    tiny_gpt2.save_pretrained(path)
    return path


@pytest.fixture(scope="session")
def distilgpt2():
    """The model's name on the Hub, once it has been downloaded."""
    name = "distilbert/distilgpt2"
    download(name)
    return name
