"""torch.compile, torch.export and the definitions in torch.ops.kiln."""

import pytest
import torch
import torch._inductor.config
from checks import run_python
from row_cases import CASES, results
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import kiln
import kiln.nn

# Between them, these reach every rule and every definition of the row operations.
SAMPLE = [
    "rmsnorm_prenorm",
    "layernorm",
    "softmax",
    "cross_entropy",
    "rotary_positions",
    "swiglu",
    "gelu",
    "add",
    "embedding",
]


@pytest.fixture(autouse=True)
def forget_compiled_code():
    torch.compiler.reset()


class Calls(TorchDispatchMode):
    """Records what reaches Kiln's operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "kiln":
            self.seen.append((operator, arguments))
        return operator(*arguments, **(keywords or {}))


@pytest.mark.parametrize("name", SAMPLE)
def test_opcheck(name, device):
    case = CASES[name]
    with Calls() as calls:
        results(case.ours, case.make(5, 32, torch.float32, device))
    assert calls.seen[0][0].name() == f"kiln::{case.operation}"
    for operator, arguments in calls.seen:
        forward = "backward" not in operator.name()
        fresh = [
            x.detach().clone().requires_grad_(forward and x.requires_grad) if torch.is_tensor(x) else x
            for x in arguments
        ]
        torch.library.opcheck(operator, tuple(fresh))


@pytest.mark.parametrize("name", ["rmsnorm_prenorm", "cross_entropy", "rotary_positions", "swiglu"])
def test_one_graph_serves_every_shape(name, device):
    case, counter = CASES[name], CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *inputs: case.ours(*inputs), fullgraph=True, dynamic=True, backend=counter)
    graphs = []
    for rows, width in ((5, 32), (11, 48)):
        inputs = case.make(rows, width, torch.bfloat16, device)
        torch.testing.assert_close(results(compiled, inputs), results(case.ours, inputs), atol=0, rtol=0)
        graphs.append(counter.frame_count)
    assert graphs[0] == graphs[1]


@torch._inductor.config.patch({"cpp.vec_isa_ok": False})  # probing the C++ compiler takes longer than the test
def test_inductor(device):
    def step(x, weight, target):
        out, total = kiln.rmsnorm(x, weight, None, x, prenorm=True)
        return kiln.cross_entropy(kiln.activation(kiln.add(out, total), "swiglu"), target, inplace_backward=True)

    x, weight = CASES["rmsnorm"].make(6, 32, torch.float32, device)
    inputs = [x, weight, torch.arange(6, device=device)]
    torch.testing.assert_close(
        results(torch.compile(step, fullgraph=True, dynamic=True), inputs), results(step, inputs)
    )


def test_compiled_code_writes_to_out():
    a, b = torch.randn(2, 7)
    expected = a + b
    torch.compile(lambda a, b: kiln.add(a, b, out=a), fullgraph=True, backend="aot_eager")(a, b)
    assert torch.equal(a, expected)


def test_compiled_code_follows_blocks_of_options():
    def inside(x):
        with kiln.options(atol=-1):  # a value that is refused shows where it applies
            return kiln.softmax(x)

    x = torch.randn(2, 8)
    outside = torch.compile(lambda x: kiln.softmax(x), fullgraph=True, backend="aot_eager")
    assert torch.equal(outside(x), kiln.softmax(x))
    with kiln.options(atol=-1), pytest.raises(ValueError, match="atol is -1"):
        outside(x)
    with pytest.raises(ValueError, match="atol is -1"):
        torch.compile(inside, fullgraph=True, backend="aot_eager")(x)
    assert torch.equal(outside(x), kiln.softmax(x))


def test_a_process_may_compile_before_any_eager_call():
    script = """
import kiln, torch
x = torch.ones(2, 4, requires_grad=True)
print(torch.compile(lambda x: kiln.softmax(x), fullgraph=True, backend="eager")(x)[0, 0].item())
"""
    assert run_python("-c", script) == "0.25\n"


def test_export():
    module, x = kiln.nn.LayerNorm(8), torch.randn(3, 8)
    program = torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    assert "kiln.layernorm" in program.graph_module.code
    assert torch.equal(program.module()(x.repeat(2, 1)), module(x.repeat(2, 1)))


def test_fake_tensors_get_shapes_and_the_librarys_errors():
    with FakeTensorMode():
        x = torch.empty(2, 3, 8, dtype=torch.bfloat16)
        out, total = kiln.rmsnorm(x, prenorm=True, residual_dtype=torch.float32)
        assert (out.shape, out.dtype, total.shape, total.dtype) == (x.shape, x.dtype, x.shape, torch.float32)
        with pytest.raises(ValueError, match="x is 2 x 3 x 8 but weight is 7"):
            kiln.rmsnorm(x, torch.empty(7))
