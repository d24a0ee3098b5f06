import sys
import textwrap
from dataclasses import dataclass

import pytest

from kiln.bench import _cli


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def assert_refused(self, *words):
        assert self.status == 1
        assert self.err.startswith("kiln: ") and self.err.count("\n") == 1
        for word in words:
            assert word in self.err


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    return write


@pytest.fixture
def kiln_bench(capsys):
    """Runs the command in this process. The first argument is split at spaces, and the others are not."""

    def run(line, *words):
        status = _cli.main([*line.split(), *words])
        return Outcome(status, *capsys.readouterr())

    return run
