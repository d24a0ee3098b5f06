"""Tuning and the operator interface. What needs a GPU runs on one, or on the simulator by way of on_simulator.py."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import kiln
from kiln import _native

PACKAGE = Path(kiln.__file__).parent
MyAdd = runpy.run_path(str(Path(__file__).parents[2] / "examples/family.py"))["MyAdd"]


def halves(*shape):
    return torch.randn(shape).half()


def in_family(name):
    return lambda metadata: metadata["family"] == name


def test_operators_are_found_by_filter_arguments_epilogue_and_target():
    args = kiln.Arguments("gemm", a=halves(64, 64), b=halves(64, 64))
    assert [operator.name for operator in kiln.get_operators(args)] == ["gemm_cpu"]
    on_hopper = kiln.get_operators(args, target_sm=90)
    assert on_hopper[0].metadata["design.instruction"] == "wgmma"
    assert not kiln.get_operators("gemm", in_family("gemm_sm90"), target_sm="sm_80")
    for epilogue in ({"bias": torch.float32, "activation": "gelu"}, "D = relu(accum)"):
        assert on_hopper[0] in kiln.get_operators("gemm", epilogue=epilogue)
    assert on_hopper[0] not in kiln.get_operators("gemm", epilogue={"a": "strided"})
    with pytest.raises(ValueError, match="cubic"):
        kiln.get_operators("gemm", epilogue={"activation": "cubic"})


def test_every_operator_has_metadata_that_cannot_be_changed():
    operators = kiln.get_operators()
    assert all(operator.metadata["name"] == operator.name for operator in operators)
    with pytest.raises(TypeError):
        operators[0].metadata["family"] = "mine"


def test_supports_gives_a_reason():
    operator = kiln.get_operators("add", in_family("add_vector"))[0]
    a = halves(65)
    assert operator.supports(kiln.Arguments("add", a=a[:64], b=a[:64]), "sm_80")
    status = operator.supports(kiln.Arguments("add", a=a[1:], b=a[:64]), "sm_80")
    assert not status
    assert "16-byte" in status.reason


@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor])
def test_an_operator_runs_in_the_callers_workspace(library):
    x, w1, w2 = (torch.randn(8, 8) for _ in range(3))
    args = kiln.Arguments("mlp", x=library(x), weight1=library(w1), weight2=library(w2), activation="relu")
    (operator,) = kiln.get_operators(args)
    needs = operator.get_workspace_size(args)
    memory = library(torch.empty(needs.size_bytes + needs.ptr_alignment, dtype=torch.uint8))
    memory = memory[-torch.as_tensor(memory).data_ptr() % needs.ptr_alignment :]
    for too_small in (None, kiln.Workspace(memory[: needs.size_bytes - 1])):
        with pytest.raises(ValueError, match=f"the call needs {needs.size_bytes}"):
            operator.run(args, workspace=too_small)
    operator.run(args, workspace=kiln.Workspace(memory))
    torch.testing.assert_close(torch.as_tensor(args["out"]), (x @ w1.T).relu() @ w2.T)


def test_an_artifact_needs_no_gpu_and_serves_only_its_own_target(tmp_path):
    args = kiln.Arguments("add", a=halves(64), b=halves(64))
    operator, other = kiln.get_operators(args, target_sm="sm_90")[:2]
    try:
        artifact = operator.compile(args, "sm_90")
    except RuntimeError as error:
        if "NVRTC 12" not in str(error):
            raise
        pytest.skip("there is no NVRTC")
    assert (artifact.operator_obj, artifact.compiled_for) == (operator, "sm_90")
    artifact.save(tmp_path / "add")
    with pytest.raises(RuntimeError, match="it is for sm_90"):
        kiln.CompiledArtifact.load(tmp_path / "add", args)
    with pytest.raises(RuntimeError, match="the artifact is for add_vector"):
        other.run(args, artifact)


def test_a_family_that_is_wrongly_defined_is_refused():
    for change, message in [
        ({"configs": [{"a": 1}, {"b": 2}]}, "the same knobs"),
        ({"configs": [{"a": 2**40}]}, "32-bit"),
        ({"name": "my add"}, "identifier"),
        ({"operation": "subtract"}, "no operation named subtract"),
    ]:
        with pytest.raises(ValueError, match=message):
            kiln.register_family(type("Changed", (MyAdd,), change)())


def test_modes_and_budgets_are_validated():
    a = torch.ones(4)
    for mode in (*kiln.TuneMode, "static"):
        assert kiln.add(a, a, tune_mode=mode).tolist() == [2] * 4
    with pytest.raises(ValueError, match="tune_mode is 'fast'"):
        kiln.add(a, a, tune_mode="fast")
    with pytest.raises(ValueError, match="num_sms is -1"):
        kiln.set_num_sms(-1)


def test_two_torchrun_workers_share_out_a_manifest(tmp_path):
    simulate = PACKAGE.parents[1] / "tests/simulate"
    if not (torch.cuda.is_available() or simulate.exists()):
        pytest.skip("there is neither a GPU nor the simulator")
    (tmp_path / "calls.json").write_text(json.dumps({"version": 1, "calls": ["add N=60..192"]}))
    before = [] if torch.cuda.is_available() else [simulate]
    # A fixed address, so that no name is looked up.
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    tune = [PACKAGE / "kiln", "tune", "production", "--manifest=calls.json"]
    environment = {name: value for name, value in os.environ.items() if name != "KILN_FORCE_CACHE_UPDATE"}

    def lines_of(*command):
        whole = [*before, "env", f"KILN_CACHE_DIR={tmp_path}/cache", *command]
        done = subprocess.run(whole, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()

    shares = sorted((line.split()[1], line.split()[4]) for line in lines_of(*torchrun, *tune))
    assert shares == [("0/2", "N=128"), ("0/2", "N=64"), ("1/2", "N=192"), ("1/2", "N=96")]
    assert [line.endswith("stored earlier") for line in lines_of(*tune)] == [True] * 4


# ---- On a GPU. The fixture moves a tensor there. ----


@pytest.fixture
def to_gpu():
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.Tensor.cuda


def test_cuda_family_is_checked_benchmarked_and_tuned(to_gpu, tmp_path):
    class Fussy(MyAdd):
        """It takes one length alone, so that it leaves other tests' calls as they are."""

        name = "fussy_add"
        source = MyAdd.source.replace("my_add", name) + f"// {os.urandom(8).hex()}: new to the store"
        length = None

        def declines(self, args, config):
            return super().declines(args, config) if self.length in (None, args.a.shape[0]) else "not that length"

    family = Fussy()
    operators = kiln.register_family(family)
    try:
        assert operators[1].metadata["design.elements_per_thread"] == "4"
        operators[1].check()
    finally:
        family.length = 333
    a, b = torch.randn(333), torch.randn(333)
    args = kiln.Arguments("add", a=to_gpu(a), b=to_gpu(b))
    timings = kiln.benchmark_operators(operators[:2], args)
    assert all(timing.seconds > 0 and timing.error < 1e-7 for timing in timings)

    operators[0].compile(args).save(tmp_path / "artifact")
    operators[0].run(args, kiln.CompiledArtifact.load(tmp_path / "artifact", args), assume_supported_args=True)
    assert torch.equal(args["out"].cpu(), a + b)

    sweeps = _native.sweep_count()
    for mode, more in [(kiln.TuneMode.STATIC, 0), (kiln.TuneMode.TUNED, 1), (kiln.TuneMode.TUNED, 1)]:
        assert torch.equal(kiln.add(args["a"], args["b"], tune_mode=mode).cpu(), a + b)
        assert _native.sweep_count() == sweeps + more
    kiln.save_manifest(tmp_path / "calls.json")
    assert "add N=333 a=float32 b=float32 out=float32" in json.loads((tmp_path / "calls.json").read_text())["calls"]

    family.run = lambda job, args, config: 1 / 0
    with pytest.raises(ValueError, match="fussy_add raised ZeroDivisionError"):
        operators[0].run(args)
    family.length = -1


def test_cuda_sm_budget(to_gpu):
    everything = kiln.get_num_sms()
    a, b = halves(130, 64), halves(64, 72)
    with pytest.raises(ValueError, match=f"has {everything} SMs"):
        kiln.set_num_sms(everything + 1)
    kiln.set_num_sms(2)
    try:
        assert kiln.get_num_sms() == 2
        out = kiln.gemm(to_gpu(a), to_gpu(b), tune_mode=kiln.TuneMode.STATIC, determinism="batch_invariant")
    finally:
        kiln.set_num_sms(0)
    torch.testing.assert_close(out.cpu(), (a.float() @ b.float()).half())
    assert kiln.get_num_sms() == everything
