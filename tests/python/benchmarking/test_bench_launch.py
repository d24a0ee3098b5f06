"""Contenders in CUDA and Triton, and what only a GPU shows."""

import importlib
import json
import runpy
import struct
from pathlib import Path

import pytest
import torch
from checks import ROOT, needs_gpu

from kiln.bench._launch import CudaFunction, Launch, fits

EXAMPLE = ROOT / "examples/vector_add"

SOURCE = """
    #include <cstdint>
    #include <cuda_fp16.h>
    #include <float.h>
    #include <stdio.h>
    #include "beside.h"
    namespace ops {
    template <class T, int STEP>
    __global__ void scale(const T *__restrict__ x, __half *y, int64_t n, float by, bool on) {
      extern __shared__ float staged[];
      static_assert(WIDTH == 2 * STEP && sizeof(WORD) == 2 && FLT_MAX > 3e38);
      int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
      if (i >= n) return;
      staged[LAST - threadIdx.x] = x[i];
      y[i] = __float2half(staged[LAST - threadIdx.x] * (on ? by : 1));
    }
    }
    extern "C" __global__ void plain(const unsigned *, double) {}
"""
DEFINES = {"WIDTH": "2 * B", "WORD": "unsigned short"}


def compile_for_hopper(path, name):
    return CudaFunction(Path(path), name, Launch(1, 1, defines=DEFINES), {"B": 4}, 90)


@pytest.fixture
def source(write):
    write("my kernels/beside.h", "enum { LAST = 16383 };")
    return write("my kernels/scale.cu", SOURCE)


def test_templates_headers_and_defines_compile(source):
    Path(source).write_bytes(b"\xef\xbb\xbf" + Path(source).read_bytes().replace(b"\n", b"\r\n"))
    scale = compile_for_hopper(source, "ops::scale<float, 4>")
    assert scale.pack([None, None, 1e10, 2, True]) == struct.pack("<QQqf4xB7x", 0, 0, 10**10, 2, 1)
    for arguments, cause in [
        ([None], "takes 5 arguments, not 1"),
        ([None, None, 1.5, 2, True], "parameter 3 of .* is int64, not 1.5"),
        ([None, None, 2**63, 2, True], "parameter 3"),
        ([7, None, 1, 2, True], "a pointer to float32, not 7"),
        ([torch.ones(1), None, 1, 2, True], "tensor on cpu"),
    ]:
        with pytest.raises(TypeError, match=cause):
            scale.pack(arguments)
    assert compile_for_hopper(source, "plain").pack([None, 0.5]) == struct.pack("<Qd", 0, 0.5)


@pytest.mark.parametrize("arch", [90, 100])
def test_a_kernel_may_use_its_gpus_own_instructions(write, arch):
    path = write("own.cu", f"static_assert(__CUDA_ARCH_FEAT_SM{arch}_ALL);\n__global__ void own(int) {{}}")
    assert CudaFunction(Path(path), "own", Launch(1, 1), {}, arch).pack([7]) == struct.pack("<i4x", 7)


def test_a_tensor_must_fit_its_pointer():
    assert fits(torch.float32, "float", 4) and fits(torch.float16, "other", 0) and fits(torch.int64, "int", 8)
    assert not (fits(torch.float16, "float", 4) or fits(torch.int32, "float", 4) or fits(torch.int32, "int", 8))


def test_a_compile_error_is_one_line(write):
    with pytest.raises(RuntimeError, match=r"^a.cu has no __global__ function g \([^\n]*$"):
        compile_for_hopper(write("a.cu", "__global__ void f() {}"), "g")
    with pytest.raises(RuntimeError, match=r"^b.cu\(2\): error: identifier \"x\" is undefined$"):
        compile_for_hopper(write("b.cu", "__global__ void f() {\nx = 1; }"), "f")


def run_example(kernels, elements):
    bench = runpy.run_path(str(EXAMPLE / "sweep.py"))["bench"]
    assert bench.params["N"] == [10**8]
    bench.params = {"N": [elements], "BLOCK": bench.params["BLOCK"][-2:]}
    result = bench.run([str(EXAMPLE / kernel) for kernel in kernels], 0, 3, validate=True, collect_metrics=False)
    assert not result.failures and result.validation.all_passed
    assert [each.bytes_per_iter for each in result.kernel_results] == [12 * elements] * 2 * len(kernels)
    return bench


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, Triton need not be interpreted")
def test_the_example_with_triton_interpreted(monkeypatch, kiln_bench):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    if not importlib.util.find_spec("triton"):
        pytest.skip("Triton is not installed")
    bench = run_example(["reference.py", "add.py"], 1500)
    CudaFunction(EXAMPLE / "add.cu", "add", bench.launch, {"N": 10**8, "BLOCK": 256}, 90)
    kiln_bench("quick -f add -k", str(EXAMPLE / "add.cu")).assert_refused("needs a CUDA GPU")
    kiln_bench("quick -f add -k", str(EXAMPLE / "add.py")).assert_refused("needs --grid")


@needs_gpu
def test_the_example_on_cuda():
    run_example(["reference.py", "add.cu", "add.py"], 1_000_003)


@needs_gpu
def test_a_cuda_template_runs(kiln_bench, write, source):
    write("reference.py", "def f(x, y, n, by, on):\n    y.copy_(x * by)")
    arguments = "-a x:1000:fp32 -a y:1000:fp16:output -a n=1000 -a by=1.5 -a on=True"
    launch = "--grid 4,2 --block 128 --shared 65536 -D WIDTH=8 -D WORD=short"
    line = f"quick -n 5 --no-metrics --validate --cache cold {arguments} {launch} -k reference.py:f -k"
    done = kiln_bench(line, f"{source}:ops::scale<float, 4>")
    assert done.status == 0 and "cold L2" in done.out, done.out + done.err


@needs_gpu
def test_cuda_contenders_that_synchronize_or_are_slow_on_the_host(kiln_bench, write):
    write(
        "a.py",
        """
        import time, torch
        def plain(x): return x + 1
        def waits(x): return (x + 1).sum().item()
        def dawdles(x):
            time.sleep(2e-3)
            return x + 1
        """,
    )
    assert kiln_bench("quick -n 5 --no-metrics -k a.py:plain,a.py:waits,a.py:dawdles -a x:99 -o r.json").status == 0
    results = json.loads(Path("r.json").read_text())["results"]
    assert [(each["synchronizes"], each["idle"]) for each in results] == [(False, False), (True, False), (False, False)]
    assert results[2]["host_ms"] >= 2 > results[2]["median_ms"]
