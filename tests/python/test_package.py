"""The package as a user gets it, the manual's examples, and the project's own scripts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from checks import ROOT, run_python

import kiln
from scripts.run_tests import ctest_program

PROBE = """
import sys, kiln
print(kiln.__file__)
assert not {"torch", "numpy"} & sys.modules.keys()
assert not any(name in open("/proc/self/maps").read() for name in ("libcuda", "libnvrtc", "libtorch"))
import numpy
print(kiln.add(numpy.ones(2, "f"), numpy.ones(2, "f")))
"""


def test_pip_install(tmp_path):
    run_python("-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "--target", tmp_path, ROOT)
    assert "cp310-abi3" in next(tmp_path.glob("kiln_kernels-*/WHEEL")).read_text()
    assert {"py.typed", "_native.pyi"} <= {path.name for path in (tmp_path / "kiln").iterdir()}
    there = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path)}}
    assert run_python("-c", PROBE, **there).splitlines() == [str(tmp_path / "kiln/__init__.py"), "[2. 2.]"]
    assert kiln.__version__ in run_python(tmp_path / "bin/kiln", "info", **there)


@pytest.mark.parametrize("page", ["README.md", "docs/gemm.md", "docs/python.md", "docs/pytorch.md"])
def test_examples_print_what_they_say(page, distilgpt2, capsys):
    code = "".join(re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL))
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    exec(code, {})
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


def test_gpu_path_on_the_simulator():
    """In a process of its own, since a process opens one driver."""
    simulate = Path(kiln.__file__).parents[2] / "tests/simulate"
    if not simulate.exists():
        pytest.skip("the simulator was not built beside this package")
    tests = Path(__file__).with_name("on_simulator.py")
    done = subprocess.run([simulate, sys.executable, "-m", "pytest", tests], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_bench_rehearsal(tmp_path):
    path = tmp_path / "bench.json"
    run_python(
        "-m", "bench", "add", "gemm", "transformer", "--rehearse", "--no-peer", "--cases", 2, "-o", path, cwd=ROOT
    )
    report = json.loads(path.read_text())
    assert (report["version"], report["rehearsal"], list(report["parts"])) == (1, True, ["add", "gemm", "transformer"])
    for name, part in report["parts"].items():
        assert part["figures"]
        assert all(row["families"].startswith(f"{name}_cpu") for row in part["rows"])


@pytest.mark.parametrize(
    ("marks", "ending", "expected"),
    [
        ("RUN OK RUN SKIPPED SKIPPED SKIPPED", "", {"passed": 1, "skipped": 1}),
        ("RUN FAILED RUN OK RUN FAILED SKIPPED", "<failure/>", {"passed": 1, "failed": 2}),
        ("RUN OK RUN", "<failure/>", {"passed": 1, "failed": 1}),  # a crash
        ("RUN OK", "<failure/>", {"passed": 1, "failed": 1}),  # a leak
        ("", "", {"passed": 1}),
        ("", "<skipped/>", {"skipped": 1}),
    ],
)
def test_totals_count_cmocka_cases(marks, ending, expected):
    output = "".join(f"[ {mark:^8} ] name\n" for mark in marks.split())
    program = ElementTree.fromstring(f"<testcase>{ending}<system-out>{output}</system-out></testcase>")
    assert ctest_program(program) == expected
