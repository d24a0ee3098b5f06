"""Tables on standard output, and the same as JSON."""

import dataclasses
import datetime
import json
import math
import platform
from pathlib import Path
from typing import Any

import torch

import kiln
from bench.part import Figure, Part, Row, Setup

FORMAT_VERSION = 1


def describe_machine(setup: Setup) -> Row:
    machine: Row = {"device": "cpu" if setup.rehearsal else torch.cuda.get_device_name(setup.device)}
    machine |= {"kiln": kiln.__version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    if not setup.rehearsal:
        machine |= {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version()}
    return machine


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _print_line(part: Part, cells: dict[str, str]) -> None:
    padded = (
        cells[key].rjust(max(len(key), 8)) if spec else cells[key].ljust(22) for key, spec in part.columns.items()
    )
    print("  ".join(padded).rstrip(), flush=True)


def _verdict(figure: Figure) -> str:
    if figure.met is None:
        return ""
    target = f"at most {figure.at_most}" if figure.at_least is None else f"at least {figure.at_least}"
    return f" ({target}: {'met' if figure.met else 'MISSED'})"


class Report:
    """It rewrites its file after every row, so a run that is cut short keeps what it had."""

    def __init__(self, setup: Setup, path: Path) -> None:
        self.path = path
        self.rehearsal = setup.rehearsal
        self.failed = False
        self.parts: dict[str, Any] = {}
        self.date = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        self.machine = describe_machine(setup)
        self._save()
        print(", ".join(f"{key} {value}" for key, value in self.machine.items()), flush=True)

    def begin(self, part: Part) -> None:
        self.parts[part.name] = {"title": part.title, "rows": [], "figures": []}
        print(f"\n{part.title}")
        _print_line(part, {key: key for key in part.columns})

    def add(self, part: Part, row: Row) -> None:
        self.parts[part.name]["rows"].append(row)
        _print_line(part, {key: format(row[key], spec) if key in row else "-" for key, spec in part.columns.items()})
        if "failed" in row:
            self.failed = True
            print(f"  FAILED: {row['failed']}", flush=True)
        self._save()

    def end(self, part: Part) -> None:
        entry = self.parts[part.name]
        if any("failed" in row for row in entry["rows"]):
            return
        for figure in part.figures(entry["rows"]):
            entry["figures"].append({**dataclasses.asdict(figure), "met": figure.met})
            print(f"{figure.name}: {figure.value:.3f}{_verdict(figure)}", flush=True)
        self._save()

    def _save(self) -> None:
        heading = {"format": "kiln-bench", "version": FORMAT_VERSION, "date": self.date, "rehearsal": self.rehearsal}
        document = {**heading, "machine": self.machine, "parts": self.parts}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(_finite(document), indent=1) + "\n", encoding="utf-8")
