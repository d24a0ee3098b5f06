"""Runs each CTest test in one of two builds, with pytest beside them, and ends with one line of totals."""

import argparse
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

Tally = Counter[str]

_CMOCKA_LINE = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ")
_KERNEL_TESTS = "^(check|compile)_"  # these spend their time on kernels, which the host's sanitizers do not see
_WHOLE_OUTPUT = str(1 << 28)  # CTest would cut it short, and cases with it


def cmocka_cases(output: str) -> Tally:
    """A case that starts, and then neither passes nor skips, has failed."""
    outcomes: list[str] = []
    running = False
    for mark in _CMOCKA_LINE.findall(output):
        if mark == "RUN":
            outcomes.append("failed")
        elif running:  # otherwise it is the summary, which repeats those that did not pass
            outcomes[-1] = "passed" if mark == "OK" else mark.lower()
        running = mark == "RUN"
    return Counter(outcomes)


def pytest_case(case: ElementTree.Element) -> Tally:
    if case.find("failure") is not None or case.find("error") is not None:
        return Counter(failed=1)
    return Counter(["passed" if case.find("skipped") is None else "skipped"])


def ctest_program(program: ElementTree.Element) -> Tally:
    """Its cmocka cases, or else itself. It can fail after its last case, as when a leak is found."""
    whole = pytest_case(program)
    cases = cmocka_cases(program.findtext("system-out") or "")
    return cases | Counter(failed=whole["failed"]) if cases else whole


def run(
    command: list[str], report: Path, count: Callable[[ElementTree.Element], Tally], output: TextIO | None = None
) -> Tally:
    """Runs a command that writes a JUnit report. A command that fails counts as at least one failure."""
    report.unlink(missing_ok=True)
    status = subprocess.run(command, stdout=output, check=False).returncode
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    return sum(map(count, cases), Tally()) | Counter(failed=int(status != 0))


def describe(tally: Tally) -> str:
    return f"{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped"


def run_ctest(build: Path, select: str, jobs: str) -> Tally:
    report = build.resolve() / "ctest.xml"
    ctest = ["ctest", "--test-dir", str(build), "-j", jobs, "--output-on-failure", "--no-tests=error"]
    ctest += ["--test-output-size-passed", _WHOLE_OUTPUT, "--test-output-size-failed", _WHOLE_OUTPUT]
    return run([*ctest, select, _KERNEL_TESTS, "--output-junit", str(report)], report, ctest_program)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("sanitized_build", type=Path)
    parser.add_argument("--jobs", default="1")
    arguments = parser.parse_args()

    report, log = arguments.build / "pytest.xml", arguments.build / "pytest.log"
    pytest = [sys.executable, "-m", "pytest", "-q", f"--junit-xml={report}"]
    with ThreadPoolExecutor() as pool, log.open("w") as output:  # by itself, pytest would leave cores idle
        python = pool.submit(run, pytest, report, pytest_case, output)
        total = run_ctest(arguments.sanitized_build, "--exclude-regex", arguments.jobs)
        total += run_ctest(arguments.build, "--tests-regex", arguments.jobs)
        total += python.result()
    print(f"{log.read_text()}\n{describe(total)}")
    return int(total["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
