"""The manual's examples, and the project's own scripts."""

import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from checks import BUILD, ROOT, run_program, run_python

from scripts.run_tests import ctest_program

PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


# The example in benchmarking.md is a bench file, which test_bench_command.py runs.
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python") and "benchmarking" not in page])
def test_examples_print_what_they_say(page, request, capsys):
    code = "".join(examples(page, "python"))
    if "distilgpt2" in code:
        request.getfixturevalue("distilgpt2")
    promised = re.findall(r"print\(.*\)  # (.*)", code)
    exec(code, {})
    assert promised
    assert capsys.readouterr().out.splitlines() == promised


def test_the_c_example_prints_what_it_says(tmp_path):
    if not (BUILD / "libkiln.so").exists():
        pytest.skip("the package is not in a build folder")
    (code,) = examples("docs/operations.md", "c")
    library = [f"-I{ROOT / 'include'}", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lkiln"]
    run_program("cc", "-std=c11", "-Wall", "-Werror", "-xc", "-", *library, "-o", tmp_path / "example", input=code)
    assert run_program(tmp_path / "example").splitlines() == re.findall(r"printf\(.*\); /\* (.*) \*/", code)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_gpu_path_on_the_simulator():
    """In a process of its own, since a process opens one driver."""
    simulate = BUILD / "tests/simulate"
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
