"""Hub kernels and remote jobs: the real `kernels` and `huggingface_hub`, against a stand-in.

The client reads its endpoint as it is imported, so each command here has a process of its own.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hub_stand_in import Hub, kernel_files

import kiln
from kiln.bench import _parcel
from kiln.bench._builds import Build, choose

pytest.importorskip("kernels")

TOKEN = "hf_made_up_for_the_stand_in"
SCALE = "def f(x):\n    return x * {}\n"
QUICK = ["quick", "-n", "3", "--no-metrics", "-f", "f", "-a", "x:64:fp32"]
REMOTE = ["--remote", "h200", "--remote-url", "https://git.invalid/kiln.git"]

# Runs several commands, and gives each one's status and output.
SESSION = """
import contextlib, io, json, sys
from kiln.bench import _cli
outcomes = []
for words in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        outcomes.append([_cli.main(words), out.getvalue(), err.getvalue()])
print(json.dumps(outcomes))
"""


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "job").mkdir()
    hub = Hub(tmp_path / "job")
    versions = {"main": 1, "v2": 2, "v10": 10, "dev": 10}
    hub.repositories["trusted/scale"] = {name: kernel_files("scale", SCALE.format(by)) for name, by in versions.items()}
    hub.repositories["stranger/scale"] = {"v1": kernel_files("scale", SCALE.format(10.0))}
    yield hub
    hub.close()


def start(hub, *arguments, **settings):
    environment = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    environment |= {"HOME": os.getcwd(), "PYTHONPATH": str(Path(kiln.__file__).parents[1]), "HF_ENDPOINT": hub.url}
    environment |= {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", **settings}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)


def session(hub, *commands, **settings):
    out, err = start(hub, "-c", SESSION, json.dumps(commands), **settings).communicate(timeout=120)
    assert out, err
    return json.loads(out)


def test_hub_kernels_and_refusals(hub, write):
    for path, text in kernel_files("local", SCALE.format("5 * 2")).items():
        write(f"folder/{path}", text)
    kernels = "trusted/scale,trusted/scale@dev,trusted/scale@v2,./folder,stranger/scale"
    refusals = {
        "--trust-remote-code admits it": [*QUICK, "-k", "stranger/scale"],
        "cannot load 'trusted/absent'": [*QUICK, "-k", "trusted/absent"],
        "no flavor 'h100'; the flavors are cpu-basic, h200": [*QUICK, "-k", "torch", *REMOTE, "--remote", "h100"],
        "--remote-url": [*QUICK, "-k", "torch", "--remote", "h200"],
        "credentials": [*QUICK, "-k", "torch", *REMOTE, "--remote-url", "https://me:secret@git.invalid/kiln"],
        "hold credentials": [*QUICK, "-k", "torch", *REMOTE, "--remote-url", "https://:secret@git.invalid/kiln"],
        "not a branch": [*QUICK, "-k", "torch", *REMOTE, "--remote-ref", "a; b"],
        "--remote-timeout": [*QUICK, "-k", "torch", *REMOTE, "--remote-timeout", "soon"],
        "only locally": [*QUICK, "-k", "torch", *REMOTE, "--profile"],
        "no dtype": [*QUICK, "-k", "torch", *REMOTE, "-a", "y:1:half"],
        "no file or folder absent.cu": [*QUICK, "-k", "absent.cu", *REMOTE],
    }
    *refused, compared, listed, hardware = session(
        hub,
        *refusals.values(),
        [*QUICK, "-k", kernels, "--validate", "--trust-remote-code", "-o", "r.json"],
        ["list", "trusted/scale"],
        ["hardware"],
    )
    for cause, (status, _, err) in zip(refusals, refused, strict=True):
        assert status == 1 and cause in err and err.count("\n") == 1
    assert hub.job is None
    assert compared[0] == 1 and "validation failed" in compared[2]
    comparisons = json.loads(Path("r.json").read_text())["validation"]["comparisons"]
    assert [each["passed"] for each in comparisons] == [True, False, True, True]
    assert listed[:2] == [0, "f\n"]
    assert "h200    1 x H200  141 GB" in hardware[1] and "cpu-basic" not in hardware[1]


def test_a_remote_job(hub, write):
    odd = "kernels/it's $(touch pwned) <b>.py"
    write(odd, "from factor import TEN\n" + SCALE.format("TEN")), write("kernels/factor.py", "TEN = 10")
    write("kernels/private.py", "")
    write(
        "b.py",
        """
        from kernels_bench import Bench, TensorSpec
        bench = Bench("remote", [TensorSpec("x", shape=("N",))], [], {"N": [8, 16]})
        bench.fn(lambda kernel, x: kernel.f(x))
        """,
    )
    words = ["run", "b.py", "-k", f"trusted/scale,{odd}", "--validate", "--no-metrics", "-o", "r.json", *REMOTE]
    settings = {"KB_REMOTE_REF": "topic/x", "KB_JOB_NAMESPACE": "my-org", "KB_REMOTE_TORCH": "2.9"}
    ((status, out, err),) = session(hub, [*words, "--remote-timeout", "1.5h"], **settings)
    assert status == 0, err
    assert f"PASS {odd} against trusted/scale at N=16" in out
    assert [len(each["times_ms"]) for each in json.loads(Path("r.json").read_text())["results"]] == [100] * 4

    assert (hub.namespace, hub.job["flavor"], hub.job["timeoutSeconds"]) == ("my-org", "h200", 5400)
    assert hub.job.pop("secrets") == {"HF_TOKEN": TOKEN}
    request = _parcel._unpack(hub.job["environment"].values(), "it", "files")
    assert TOKEN not in json.dumps([hub.job, request]) + out + err
    assert sorted(request["files"]) == ["b.py", "kernels/factor.py", odd]
    installed = (hub.folder / "installed").read_text().splitlines()
    assert installed[-3:] == ["cu128", "torch==2.9.*", "kiln-kernels[bench] @ git+https://git.invalid/kiln.git@topic/x"]
    assert not list(Path().rglob("pwned"))


def test_a_failed_job_then_ctrl_c(hub):
    hub.stages = {"me-myself": "ERROR", "second": "RUNNING"}
    (hub.folder / "log").write_text("kiln: cannot load 'a.py'\n")

    def interrupt_the_second():
        if hub.namespace == "second":
            client.send_signal(signal.SIGINT)

    hub.on_reading_log = interrupt_the_second
    words = [*QUICK, "-k", "torch", *REMOTE]
    commands = json.dumps([words, [*words, "--remote-namespace", "second"]])
    client = start(hub, "-c", SESSION, commands)
    failed, interrupted = json.loads(client.communicate(timeout=120)[0])
    assert failed[0] == 1 and "me-myself" in failed[2] and "ended as ERROR: cannot load 'a.py'" in failed[2]
    assert (interrupted[0], hub.stages["second"]) == (130, "CANCELED")


def test_what_is_sent_has_a_limit(tmp_path):
    (tmp_path / "large.cu").write_bytes(os.urandom(_parcel.MAX_REQUEST_BYTES))
    with pytest.raises(ValueError, match="must compress to 512 KiB"):
        _parcel.pack_request({}, {"large.cu": tmp_path / "large.cu"})


def test_results_need_every_line():
    result = {"noise": os.urandom(5000).hex()}
    lines = list(_parcel.result_lines(result))
    assert _parcel.find_result(["hello", *reversed(lines)]) == result
    assert _parcel.find_result(lines[1:]) is None


def built(*names):
    return [f"{name}-x86_64-linux" for name in names]


def test_the_torch_build_suits_every_kernel():
    a = built("torch28-cxx11-cu128", "torch29-cxx11-cu126", "torch29-cxx11-cu128", "torch212-cu130")
    b = [*built("torch28-cxx11-cu126", "torch29-cxx11-cu126", "torch212-cu130"), "torch212-cu128-aarch64-linux"]
    assert choose({"a": a, "b": b, "c": ["torch-cuda"]}, None, None) == Build((2, 9), 128)
    assert choose({"a": a, "b": b}, "2.8", None) == Build((2, 8), 128)
    assert choose({"a": a, "b": b}, None, "13.0") == Build((2, 12), 130)
    assert choose({"a": a, "s": built("torch-stable-abi29-cu128")}, None, None) == Build((2, 9), 128)
    with pytest.raises(ValueError, match="s has torch-stable-abi210"):
        choose({"a": a, "s": built("torch-stable-abi210-cu128")}, None, None)


def test_every_imported_neighbour_is_packed(write, tmp_path):
    write("k.py", "\ufeffimport torch, a as first; from b.inner import f\nif f: import c")
    for name in "a.py", "b/__init__.py", "c.py", "unused.py":
        write(name, "")
    request = _parcel._unpack(_parcel.pack_request({}, {"k.py": tmp_path / "k.py"}).values(), "it", "files")
    assert list(request["files"]) == ["a.py", "b/__init__.py", "c.py", "k.py"]
