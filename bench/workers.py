"""Runs jobs in processes of their own: preparing all at once, then measuring one at a time.

So slow preparations such as torch.compile overlap, nothing else runs while a job is timed, and a job that faults or
hangs takes no other with it.
"""

import functools
import multiprocessing
import os
import time
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

import torch

from bench.part import Job, Row, Setup

WAITING, FINISHED = "waiting", "finished"


def _work(label: str, job: Job, setup: Setup, parent: Connection) -> None:
    @functools.cache  # a job has one turn, however often it asks
    def await_turn() -> None:
        if not setup.rehearsal:
            torch.cuda.synchronize()
        parent.send(WAITING)
        parent.recv()

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    try:
        for row in job(setup, await_turn):
            parent.send(row)
    except Exception:
        parent.send({"name": label, "failed": traceback.format_exc(limit=-3)})
    if not setup.rehearsal:
        torch.cuda.empty_cache()
    parent.send(FINISHED)
    parent.poll(None)  # ending before the parent hangs up would tear down a CUDA context while others are timed


class Worker:
    def __init__(self, label: str, job: Job, setup: Setup) -> None:
        context = multiprocessing.get_context("spawn")
        self.label = label
        self.waiting = False
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_work, args=(label, job, setup, far_end))
        self.process.start()
        far_end.close()

    def rows(self, deadline: float) -> Iterator[Row]:
        """The rows that it sends until it waits for its turn, finishes or is lost."""
        self.waiting = False
        try:
            while self.pipe.poll(max(deadline - time.monotonic(), 0)):
                message = self.pipe.recv()
                if message in (WAITING, FINISHED):
                    self.waiting = message == WAITING
                    return
                yield message
            self.stop()
            yield {"name": self.label, "failed": "it ran out of time"}
        except EOFError:
            self.stop(grace_seconds=2)
            yield {"name": self.label, "failed": f"its process ended with status {self.process.exitcode}"}

    def take_turn(self, seconds: float) -> Iterator[Row]:
        if self.waiting:
            self.pipe.send(None)
            yield from self.rows(time.monotonic() + seconds)

    def stop(self, grace_seconds: float = 0) -> None:
        self.process.join(grace_seconds)
        self.process.kill()
        self.process.join()


def run_jobs(jobs: Sequence[tuple[str, Job]], setup: Setup, seconds: float) -> Iterator[tuple[int, Row]]:
    """Each row with its job's index, in order. A job has `seconds` to prepare, and as long again for its turn."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the jobs already fill the cores
    wave = 2 * len(os.sched_getaffinity(0))
    for first in range(0, len(jobs), wave):
        workers = [Worker(label, job, setup) for label, job in jobs[first : first + wave]]
        try:
            deadline = time.monotonic() + seconds
            early_rows = [list(worker.rows(deadline)) for worker in workers]
            for i, worker in enumerate(workers):
                yield from ((first + i, row) for row in early_rows[i])
                yield from ((first + i, row) for row in worker.take_turn(seconds))
        finally:
            for worker in workers:
                worker.pipe.close()
            for worker in workers:
                worker.stop(grace_seconds=2)
