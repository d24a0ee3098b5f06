"""What the tests assert with."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kiln import _native

ROOT = Path(__file__).parents[2]
BUILD = Path(_native.__file__).parents[2]  # if the package has not been installed
FLOATS = [torch.float32, torch.float16, torch.bfloat16]

# Two units in the last place for a half; for float32, room for the rounding in a long sum.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2**-9, torch.bfloat16: 2**-6}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")


def assert_close(got, exact, like=None):
    """Each element is within the tolerance of `like` (by default its dtype), relative to itself or to the typical."""
    got, exact = torch.as_tensor(got), torch.as_tensor(exact)
    assert exact.dtype == torch.float64
    assert (got.shape, got.device) == (exact.shape, exact.device)
    error = (got - exact).abs() / exact.abs().clamp_min(exact.square().mean().sqrt())
    assert error.max().item() <= TOLERANCE[like or got.dtype]


def families():
    return [name.split()[0] for name in _native.last_operators()]


def on_hopper(device):
    return device == "cuda" and not os.environ.get("KILN_FORCE_ARCH") and torch.cuda.get_device_capability() == (9, 0)


def assert_ran(operation, device, gpu="general", hopper=None):
    """The latest call ran the operation's CPU family, or on a GPU the one named, or its like for another generation."""
    family = "cpu" if device == "cpu" else hopper if hopper and on_hopper(device) else gpu
    elsewhere = ("sm80", "sm100", "sm120") if hopper == "sm90" and device == "cuda" and not on_hopper(device) else ()
    assert families()[0] in [f"{operation}_{name}" for name in (family, *elsewhere)]


def run_program(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(*arguments, **options):
    return run_program(sys.executable, *arguments, **options)


def download(name):
    """The folder of a model from the Hub. It skips the test if there is none to be had."""
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(name, allow_patterns=["*.json", "model.safetensors", "vocab.txt"])
    except Exception as error:  # each release of the client has network errors of its own
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
