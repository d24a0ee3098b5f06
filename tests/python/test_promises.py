"""What was built or stored with a release still works. Its files are in tests/promises."""

import json
import os
import runpy
import shutil
import subprocess

import pytest
from checks import BUILD, ROOT, run_program

from kiln.bench import BenchResult

PROMISES = ROOT / "tests/promises"
PACKAGE = BUILD / "python/kiln"
SIMULATE = BUILD / "tests/simulate"

pytestmark = pytest.mark.skipif(not SIMULATE.exists(), reason="the simulator was not built beside this package")


def test_the_interface_only_grows():
    promised = set((PROMISES / "interface.txt").read_text().splitlines())
    present = set(runpy.run_path(PROMISES / "interface.py")["interface"]())
    assert not sorted(promised - present), "released programs may rely on these"
    assert not sorted(present - promised), "if these are meant to last, add them to interface.txt"


@pytest.fixture(params=sorted(path.parent.name for path in PROMISES.glob("*/client.c")))
def release(request, tmp_path):
    """A copy of its folder."""
    return shutil.copytree(PROMISES / request.param, tmp_path / request.param)


def simulated(release, *command):
    """The output of a command that must find its choices in the release's store, and warn of nothing."""
    settings = [f"KILN_CACHE_DIR={release}/store", "KILN_TUNE_MODE=static", "KILN_REQUIRE_TUNE_CACHE=1"]
    done = subprocess.run([SIMULATE, "env", *settings, *command], capture_output=True, text=True, cwd=release)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def stored(release):
    return {path: path.read_bytes() for path in release.rglob("*.json*")}


def test_a_client_runs_on_its_own_winners_plans_verdicts_and_artifact(release):
    client = BUILD / f"tests/promises/client_{release.name}"
    run_program(client, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})

    before = stored(release)
    assert simulated(release, client, "add.artifact") == "add_vector\n"
    assert stored(release) == before  # so the model was not checked again
    listing = simulated(release, PACKAGE / "kiln", "cache")
    assert all(operation in listing for operation in ("gemm", "transformer"))


def test_a_study_of_a_manifest_has_nothing_left_to_do(release):
    before = stored(release)
    simulated(release, PACKAGE / "kiln", "tune", "study", "--manifest", "manifest.json", "-o", "study.jsonl")
    assert stored(release) == before


def test_benchmark_results_load_whole(release):
    results = json.loads((release / "results.json").read_text())
    BenchResult.from_dict(results).save(release / "again.json")
    assert json.loads((release / "again.json").read_text()) == results
    run_program(PACKAGE / "kiln", "bench", "diff", release / "results.json", release / "again.json")
