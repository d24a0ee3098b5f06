"""Running a benchmark on Hugging Face Jobs."""

import argparse
import importlib.metadata
import itertools
import json
import os
import re
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kiln.bench import _builds, _hub, _parcel
from kiln.bench._contenders import PACKAGES, Source
from kiln.bench._results import BenchResult

IMAGE = "python:3.12"  # it has git and a C compiler

# What the user chose reaches this only as its arguments, or in the request.
_SCRIPT = """set -e
python -m pip install --quiet uv
python -m uv pip install --quiet --system --torch-backend "$1" "$2" "$3"
exec python -m kiln.bench._job"""

_FINAL_STAGES = ("COMPLETED", "ERROR", "CANCELED", "DELETED")
_POLL_SECONDS = 1
_LAST_READS = 3  # the log can lag behind the job's end
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_hardware() -> None:
    from huggingface_hub import HfApi

    rows = [("flavor", "GPU", "GPU memory", "CPU", "RAM", "price")]
    for each in HfApi().list_jobs_hardware():
        if gpu := each.accelerator:
            price = f"${each.unit_cost_usd:.4f}/{each.unit_label}"
            rows.append((each.name, f"{gpu.quantity} x {gpu.model}", gpu.vram, each.cpu, each.ram, price))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _seconds(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", text)
    if not match or (seconds := int(float(match[1]) * _UNITS[match[2]])) < 1:
        raise ValueError(f"--remote-timeout takes a time such as 90s, 30m or 2h, not {text!r}")
    return seconds


def _own_origin() -> tuple[str | None, str | None]:
    """The repository and commit that pip installed this Kiln from, if it did."""
    try:
        origin = json.loads(importlib.metadata.distribution("kiln-kernels").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        origin = {}
    return (origin["url"], origin["vcs_info"]["commit_id"]) if "vcs_info" in origin else (None, None)


def _kiln_requirement(options: argparse.Namespace) -> str:
    given = options.remote_url or os.environ.get("KILN_REMOTE_URL")
    url, commit = (given, None) if given else _own_origin()
    ref = options.remote_ref or os.environ.get("KB_REMOTE_REF") or commit
    if not url:
        raise ValueError("the job installs Kiln from git; give the repository with --remote-url or KILN_REMOTE_URL")
    url = url.removeprefix("git+")
    if "@" in urlsplit(url).netloc:
        raise ValueError("the repository's URL would be visible in the job's command, so it may not hold credentials")
    if not re.fullmatch(r"[a-z]+://[^\s#;]+", url):
        raise ValueError(f"the repository must be a URL such as https://host/kiln.git, not {url!r}")
    if ref and not re.fullmatch(r"[\w./+-]+", ref):
        raise ValueError(f"{ref!r} is not a branch, tag or commit")
    return f"kiln-kernels[bench] @ git+{url}" + (f"@{ref}" if ref else "")


def _variants(source: Source) -> list[str] | None:
    if source.path is None:
        return None if source.where in PACKAGES else _hub.variants(source.where)
    if not source.path.is_dir() or (source.path / "metadata.json").exists():
        return None
    folder = source.path / "build" if (source.path / "build").is_dir() else source.path
    return [entry.name for entry in folder.iterdir() if entry.is_dir()]


def _command(options: argparse.Namespace, sources: Sequence[Source]) -> list[str]:
    requirement = _kiln_requirement(options)
    variants = {source.where: its for source in sources if (its := _variants(source)) is not None}
    build = _builds.choose(variants, os.environ.get("KB_REMOTE_TORCH"), os.environ.get("KB_REMOTE_TORCH_CUDA"))
    return ["sh", "-c", _SCRIPT, "sh", f"cu{build.cuda}", "torch=={}.{}.*".format(*build.torch), requirement]


@contextmanager
def _interrupts_put_off() -> Iterator[list[int]]:
    """Ctrl-C takes effect as the block ends. The client would swallow it, or lose the id of a job that had started."""
    interrupts: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupts:
            raise KeyboardInterrupt


class _Job:
    def __init__(self, api: Any, job: Any) -> None:
        self._api, self._key = api, {"job_id": job.id, "namespace": job.owner.name}
        self._log: list[str] = []

    def _read_log(self) -> None:
        """Reads what is there so far, since a stream that follows the log can end before the job does."""
        with _interrupts_put_off() as interrupts:
            lines = list(itertools.takewhile(lambda _: not interrupts, self._api.fetch_job_logs(**self._key)))
        for line in lines[len(self._log) :]:
            self._log.append(line)
            if line.strip() and not _parcel.is_result_line(line):
                _note("  | " + "".join(filter(str.isprintable, line)))

    def wait(self) -> BenchResult:
        while (status := self._api.inspect_job(**self._key).status).stage not in _FINAL_STAGES:
            if status.stage == "RUNNING":
                self._read_log()
            time.sleep(_POLL_SECONDS)
        for attempt in range(_LAST_READS if status.stage == "COMPLETED" else 1):
            time.sleep(_POLL_SECONDS * attempt)
            self._read_log()
            if result := _parcel.find_result(self._log):
                return BenchResult.from_dict(result)
        causes = [line.removeprefix("kiln: ") for line in self._log if line.startswith("kiln: ")]
        cause = (causes[-1] if causes else status.message) or "its log has no results"
        raise RuntimeError(f"the job ended as {status.stage}: {cause}")

    def cancel(self) -> None:
        if self._api.inspect_job(**self._key).status.stage not in _FINAL_STAGES:
            self._api.cancel_job(**self._key)
            _note("Cancelled the job.")


def measure(options: argparse.Namespace, kernel_ids: Sequence[str]) -> BenchResult:
    from huggingface_hub import HfApi, get_token

    if options.profile:
        raise ValueError("--profile works only locally")
    timeout = _seconds(options.remote_timeout)
    sources = list(map(Source.parse, kernel_ids))
    paths = {source.where: source.path for source in sources if source.path}
    if options.command == "run":
        paths[options.file] = Path(options.file)
    request = _parcel.pack_request(vars(options), paths)
    if not (token := get_token()):
        raise ValueError("--remote needs a Hugging Face token: run `hf auth login`, or set HF_TOKEN")
    api, command = HfApi(token=token), _command(options, sources)
    if options.remote not in (flavors := [each.name for each in api.list_jobs_hardware()]):
        raise ValueError(f"there is no flavor {options.remote!r}; the flavors are {', '.join(flavors)}")
    namespace = options.remote_namespace or os.environ.get("KB_JOB_NAMESPACE") or api.whoami()["name"]
    if not re.fullmatch(r"\w[\w.-]*", namespace):
        raise ValueError(f"{namespace!r} is not the name of a user or an organisation")

    job = None
    try:
        with _interrupts_put_off():
            started = api.run_job(
                image=IMAGE,
                command=command,
                env=request,
                secrets={"HF_TOKEN": token},
                flavor=options.remote,
                timeout=timeout,
                namespace=namespace,
            )
            job = _Job(api, started)
        _note(f"Started {started.url}")
        return job.wait()
    except BaseException:  # a job that nobody waits for would still be paid for
        if job:
            job.cancel()
        raise
