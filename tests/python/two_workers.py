"""test_patch.py runs this under torchrun: a patched model under DDP and FSDP2 follows a plain one in one process."""

import copy
import os

import torch
from causal_models import assert_alike, batch, outcome, patched, tiny
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import kiln


def under_ddp(plain, mesh):
    model = patched(plain)
    return model, DistributedDataParallel(model)


def sharded(model, mesh):
    for module in (*model.model.layers, model.lm_head, model):
        fully_shard(module, mesh=mesh)
    return model


def patched_then_sharded(plain, mesh):
    model = sharded(patched(plain), mesh)
    return model, model


def sharded_then_patched(plain, mesh):
    model = sharded(copy.deepcopy(plain), mesh)
    assert "loss" in kiln.patch(model).replaced.values()
    return model, model


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def follow(name, wrap, mesh):
    torch.manual_seed(0)
    plain = tiny(name)
    model, forward = wrap(plain, mesh)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (plain, model)]
    for _ in range(2):
        batches = [batch(), batch()]
        (sum(plain(**inputs).loss for inputs in batches) / 2).backward()
        got = outcome(model, batches[distributed.get_rank()], forward)
        expected = {name: value.grad for name, value in plain.named_parameters()}
        assert_alike({name: whole(got[name]) for name in expected}, expected)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert forward(**batches[0]).logits is None, "the loss was not fused"


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    for name in ("llama", "mixtral"):
        for wrap in (under_ddp, patched_then_sharded, sharded_then_patched):
            follow(name, wrap, mesh)
    print(f"worker {distributed.get_rank()} agrees", flush=True)
    distributed.barrier()
    os._exit(0)  # gloo's threads outlive destroy_process_group(), and can abort a Python that is shutting down
