"""`kiln bench quick`, `run` and `list`, and kernels-bench's Python interface."""

import csv
import io
import json
import os
import pty
import re
import statistics
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from checks import ROOT, run_python

from kiln.bench import Bench, BenchResult, CPURuntime, KernelResult, MPSRuntime, Runtime, TensorSpec
from kiln.bench._progress import Progress

QUICK = "quick -n 4 -w 1 --no-metrics"
DOUBLE = "def f(y, x):\n    y.copy_(2 * x)\n"
DOUBLE_ARGUMENTS = "-f f -a y:8,16:float16:output -a x:8,16"

OLD_BENCH_FILE = """
    import torch
    from kernels_bench import Bench, TensorSpec
    from kernels_bench.validate import ValidationError

    bench = Bench(
        name="twice",
        inputs=[TensorSpec("x", shape=("M", "N"), dtype=torch.float32)],
        outputs=[TensorSpec("y", shape=("M", "N"), dtype=torch.float32)],
        params={"N": [3], "M": [2, 4]},
        flops=lambda p: p["M"] * p["N"],
    )

    @bench.fn
    def forward(kernel, x, y):
        kernel.f(y, x)
"""


def results(path="r.json"):
    return json.loads(Path(path).read_text())


def test_quick_writes_every_format(kiln_bench, write):
    write("a.py", DOUBLE)
    done = kiln_bench(f"{QUICK} -k a.py,a.py {DOUBLE_ARGUMENTS} --validate --flops 128 -o r.json -o r.csv -o r.html")
    assert (done.status, done.err) == (0, "")
    assert "█" in done.out and "\033" not in done.out
    assert ("measured on the CPU" in done.out) != torch.cuda.is_available()
    report = results()
    assert (report["version"], report["bench_name"], report["validation"]["all_passed"]) == (1, "f", True)
    first, second = report["results"]
    assert (first["kernel_id"], second["kernel_id"], second["verdict"]["baseline"]) == ("a.py", "a.py #2", "a.py")
    assert (len(first["times_ms"]), first["flops"], first["bytes_per_iter"]) == (4, 128, 512)
    assert first["compile_ms"] > 0
    columns, rows = BenchResult.from_dict(report).to_csv_rows()
    saved = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert list(saved[0]) == columns
    assert float(saved[1]["median_ms"]) == pytest.approx(rows[1]["median_ms"]) == second["median_ms"]
    assert Path("r.html").read_text().startswith("<!DOCTYPE html>")


def test_arguments_reach_the_kernel_at_every_point(kiln_bench, write):
    write(
        "a.py",
        """
        import torch
        def f(x, index, n, scale, *, mode, out):
            assert (x.dtype, index.dtype, mode, scale) == (torch.float8_e4m3fn, torch.int64, "tanh", 0.5)
            assert x.shape == (n // 2, 3) and 1 <= index.min() and index.max() < len(x) and x.float().std() > 0.3
            out.copy_(x.float()[index])
        """,
    )
    arguments = "-a x:M,3:float8_e4m3fn -a index:50:int64:input:1..M -a n=2*M -a scale=0.5 --kwarg mode='tanh'"
    done = kiln_bench(
        f"{QUICK} -k a.py:f {arguments} --kwarg out:50,3:fp32:output --sweep M=16,1e3 --bytes 4*M -o r.json"
    )
    assert done.status == 0, done.err
    assert [(each["params"], each["bytes_per_iter"]) for each in results()["results"]] == [
        ({"M": 16}, 64),
        ({"M": 1000}, 4000),
    ]


def test_a_shift_opens_no_bracket(kiln_bench):
    done = kiln_bench(f"{QUICK} -k torch:neg -a x:1<<4,N:fp32 --sweep N=1<<4,1<<5 -o r.json")
    assert done.status == 0, done.err
    assert [each["bytes_per_iter"] for each in results()["results"]] == [1024, 2048]
    kiln_bench(f"{QUICK} -k absent.cu:f<float,4>,torch:neg").assert_refused("'absent.cu:f<float,4>'")


def test_kiln_and_torch_are_contenders(kiln_bench):
    done = kiln_bench(f"{QUICK} -k torch,kiln -f add -a a:99:bf16 -a b:99:bf16 --validate --profile")
    assert done.status == 0 and "PASS kiln against torch: 0 of 99" in done.out
    assert "Profile of torch" in done.out and "aten::add" in done.out


def test_a_failed_profile_keeps_the_run(kiln_bench, write):
    write("a.py", "import torch\ndef f(x):\n    if torch.autograd._profiler_enabled(): raise ValueError('no')\n    -x")
    done = kiln_bench(f"{QUICK} -k a.py:f,torch:neg -a x:4 --profile -o r.json")
    assert done.status == 0 and "cannot profile a.py:f: no" in done.err and "Profile of torch:neg" in done.out
    assert len(results()["results"]) == 2


def test_a_kernels_bench_file_runs_unchanged(kiln_bench, write):
    done = kiln_bench("run -n 3 -o r.json -k", write("a.py", DOUBLE), write("old.py", OLD_BENCH_FILE))
    assert done.status == 0, done.err
    assert [(each["params"], each["flops"]) for each in results()["results"]] == [
        ({"M": 2, "N": 3}, 6),
        ({"M": 4, "N": 3}, 12),
    ]


@pytest.mark.parametrize("after", [0, 5])
def test_one_that_raises_leaves_the_others_their_results(kiln_bench, write, after):
    write("a.py", DOUBLE)
    write(
        "b.py", f"calls = iter(range({after}))\ndef f(y, x):\n    if next(calls, None) is None: raise KeyError('gone')"
    )
    done = kiln_bench(f"{QUICK} -k b.py,a.py {DOUBLE_ARGUMENTS} -o r.json")
    done.assert_refused("b.py failed: KeyError: 'gone'")
    assert "FAILED: KeyError" in done.out
    assert [each["kernel_id"] for each in results()["results"] + results()["failures"]] == ["a.py", "b.py"]


@pytest.mark.parametrize("neighbour", ["scaling", "scalings.by"])
def test_each_file_gets_its_own_neighbours(kiln_bench, write, neighbour):
    for folder, factor in ("old", 2), ("new", 3):
        write(f"{folder}/{neighbour.replace('.', '/')}.py", f"def f(x):\n    return x * {factor}")
        write(f"{folder}/k.py", f"from {neighbour} import f")
    done = kiln_bench(f"{QUICK} -k old/k.py,new/k.py,old/k.py -f f -a x:64 --validate")
    assert "FAIL new/k.py against old/k.py" in done.out and "PASS old/k.py #2" in done.out


def test_an_interrupt_stops_the_race(kiln_bench, write):
    write("a.py", "calls = iter(range(5))\ndef f():\n    if next(calls, None) is None: raise KeyboardInterrupt")
    assert kiln_bench(f"{QUICK} -k a.py,a.py -f f").status == 130


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("-a x", "--arg 'x': the forms are"),
        ("-a x:", "is not a number"),
        ("-a x:4,,4", "is not a number"),
        ("-a x:0", "a dimension of x must be a whole number"),
        ("-a x:2.5", "a dimension of x must be a whole number"),
        ("-a x:4:half", "no dtype 'half'"),
        ("-a x:4:fp16:result", "the role of x"),
        ("-a x:4:int32:input:5..5", "holds no integer"),
        ("-a x:4:fp32:input:0..5", "an integer tensor's range"),
        ("-a x:4 -a x:4", "duplicate argument name 'x'"),
        ("-a x:M", "M: used, but not provided"),
        ("-a x:4 --sweep M=1,2", "M: swept, but not used"),
        ("-a x:M --sweep M", "--sweep 'M'"),
        ("-a x:M --sweep M=4,big", "big is not a swept name"),
        ("-a x:M-4 --sweep M=8,4", "not 0"),
        ("-a n=1//M --sweep M=0", "division"),
        ("-a n=print.__name__", "print: used, but not provided"),
        ("-a n=[1]", "only + - * /"),
        ("-a x:1000000000,1000000000", "allocate"),
        ("-f g", "no function 'g'; it has f"),
        ("-k missing.py", "no file or folder missing.py"),
        ("-k nonsense", "org/name"),
        ("-k broken.py", "SyntaxError"),
        ("-n 0", "iterations must be from 1"),
        ("-n many", "invalid int value"),
        ("--atol nan", "atol and rtol"),
        ("--flops -1", "flops must be"),
        ("-D 1x", "-D '1x'"),
        ("-o nowhere/r.json", "no such folder"),
        ("--unheard-of", "--unheard-of"),
    ],
)
def test_a_mistake_gets_one_line(kiln_bench, write, words, cause):
    write("a.py", DOUBLE), write("broken.py", "def (")
    kiln_bench(f"{QUICK} -k a.py -f f {words}").assert_refused(cause)


def test_a_bench_file_holds_one_bench(kiln_bench, write):
    kiln_bench("run -k torch", write("none.py", "")).assert_refused("exactly one Bench, not 0")
    kiln_bench("run -k torch absent.py").assert_refused("no file absent.py")


def test_the_manuals_bench_file_and_first_command(kiln_bench, write):
    manual = (ROOT / "docs/benchmarking.md").read_text()
    source = write("b.py", re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    for line in f"run {source} -k torch,kiln --validate", re.search("^kiln bench (quick .*)", manual, re.MULTILINE)[1]:
        done = kiln_bench(f"{line} -n 3 --no-metrics")
        assert done.status == 0 and "validation: 2 of 2 passed" in done.out, done.err


def test_list(kiln_bench, write):
    assert kiln_bench("list", write("a.py", DOUBLE + "def _hidden(): pass")).out == "f\n"
    source = """
        // __global__ void gone(int);
        template <int N> __global__ void __launch_bounds__(2 * (N)) tiled(float *x) {}
        extern "C" __global__ void plain() {}
        __device__ void helper() {}
    """
    assert kiln_bench("list", write("a.cu", source)).out == "plain\ntiled\n"


def test_statistics_are_kernels_benchs():
    times = torch.rand(37, dtype=torch.float64).add(1).tolist()
    result, ordered = KernelResult("k", {}, times, flops=3_000_000, bytes_per_iter=500_000), sorted(times)
    assert (result.median_ms, result.min_ms, result.max_ms) == (statistics.median(times), min(times), max(times))
    assert (result.p10_ms, result.p90_ms, result.iqr_ms) == (ordered[3], ordered[32], ordered[27] - ordered[9])
    assert (result.mean_ms, result.std_ms) == pytest.approx((statistics.mean(times), statistics.stdev(times)))
    assert (result.gflops_per_s, result.gb_per_s) == pytest.approx((3 / result.median_ms, 0.5 / result.median_ms))
    assert result.has_warnings
    alone = KernelResult("k", {}, [2.0])
    assert (alone.std_ms, alone.gb_per_s, alone.has_warnings) == (0, None, False)


def test_an_old_result_loads():
    comparison = {"kernel_a": "o/a", "kernel_b": "o/b@dev", "passed": False, "max_abs_diff": float("nan")}
    old = {
        "bench_name": "f",
        "device": None,
        "from_a_later_day": 1,
        "validation": {"all_passed": False, "comparisons": [comparison]},
        "results": [
            {"kernel_id": "o/a", "params": {"M": 1}, "median_ms": 99, "times_ms": [2, 3, 4], "unknown": []},
            {"kernel_id": "o/b@dev", "params": {"M": 1}, "times_ms": [1], "metrics": {"peak_memory_mb": 4.0}},
        ],
    }
    result = BenchResult.from_dict(old)
    assert (result.fastest({"M": 1}).kernel_id, result.fastest().median_ms) == ("o/a", 3)
    assert result.kernel_results[1].metrics.peak_memory_mb == 4 and not result.validation.all_passed
    assert BenchResult.from_dict(result.to_dict()) == result
    with pytest.raises(ValueError, match=r"results\[0\]: times_ms is missing"):
        BenchResult.from_dict({"bench_name": "f", "results": [{"kernel_id": "k"}]})


def test_tensor_specs():
    spec = TensorSpec("x", shape=("M", 4), dtype=torch.bfloat16)
    assert spec.symbolic_dims == {"M"} and spec.resolve({"M": 3}).nbytes == 24
    assert spec.resolve({"M": 3}).allocate("cpu").shape == (3, 4)
    with pytest.raises(RuntimeError, match="resolve"):
        spec.allocate("cpu")
    with pytest.raises(ValueError, match="M is not a swept name"):
        spec.resolve({})


def test_another_runtime_keeps_its_own_time(monkeypatch):
    class Event:
        def __init__(self, enable_timing):
            pass

        def record(self):
            self.at = len(calls)

        def elapsed_time(self, later):
            return 0.25 * (later.at - self.at)

    class Pretended(MPSRuntime):
        device = "cpu"

    calls = []
    monkeypatch.setattr(torch, "mps", SimpleNamespace(Event=Event, synchronize=lambda: None))
    bench = Bench("b", [], [])
    bench.fn(calls.append)
    result = bench.run(["torch"], iterations=3, warmup=50, runtime=Pretended())
    assert result.kernel_results[0].times_ms == [0.25] * 3 and result.device.runtime_name == "MPS"
    assert len(calls) > 50 and issubclass(MPSRuntime, Runtime)
    with pytest.raises(ValueError, match="cold cache"):
        bench.run(["torch"], cold=True, runtime=CPURuntime())


def test_progress(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    pipe, terminal = io.StringIO(), type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    for stream in pipe, terminal:
        progress = Progress(stream, 2)
        progress.next_point()
        now[0] += 10
        progress.within_point(0.5)
        progress.next_point()
    assert pipe.getvalue() == "measured point 2 of 2\n"
    assert terminal.getvalue() == "\r[##################......] point 2 of 2"


@pytest.mark.parametrize(("no_color", "colored"), [("", True), ("1", False)])
def test_a_terminal_gets_colors(kiln_bench, monkeypatch, no_color, colored):
    monkeypatch.setenv("NO_COLOR", no_color), monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert ("\033[1m" in kiln_bench(f"{QUICK} -k torch:neg -a x:4 -o r.json").out) == colored
    ours, theirs = pty.openpty()
    command = Path(sys.modules["kiln"].__file__).with_name("kiln")
    subprocess.run([command, "bench", "show", "r.json"], stdout=theirs, check=True)
    assert (b"\033[1m" in os.read(ours, 4096)) == colored
    os.close(ours), os.close(theirs)


def test_the_compatibility_package(write, tmp_path):
    pip = ["-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--target", "site"]
    run_python(*pip, ROOT / "compat/kernels-bench")
    assert "kernels-bench = kiln.__main__:kernels_bench" in next(tmp_path.glob("site/*/entry_points.txt")).read_text()
    script = f"""
import runpy, sys
from kernels_bench.spec import TensorSpec
import kernels_bench, kiln.bench
assert kernels_bench.Bench is kiln.bench.Bench and TensorSpec is kiln.bench.TensorSpec
sys.argv = ["kernels-bench", "list", {write("a.py", DOUBLE)!r}]
runpy.run_path("site/bin/kernels-bench", run_name="__main__")
"""
    path = os.pathsep.join(["site", str(Path(sys.modules["kiln"].__file__).parents[1])])
    assert run_python("-c", script, env={**os.environ, "PYTHONPATH": path}) == "f\n"
