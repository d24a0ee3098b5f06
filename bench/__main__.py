"""Measures Kiln beside its peers on a GPU, prints tables and writes them as JSON.

The exit status is 1 if a result was wrong or a job was lost. A missed target is only reported.
"""

import argparse
import itertools
import sys
from pathlib import Path

import torch

from bench import (
    accuracy,
    add,
    attention,
    compiling,
    eager,
    gemm,
    grouped,
    linear_loss,
    long_sequences,
    mlp,
    moe,
    rows,
    sentences,
    serving,
    stack,
    training,
    transformer,
    trust,
    tuning,
)
from bench.part import Setup
from bench.report import Report
from bench.workers import run_jobs

PARTS = {
    part.name: part
    for part in (
        accuracy.PART,
        add.PART,
        rows.PART,
        eager.PART,
        *gemm.PARTS,
        grouped.PART,
        *attention.PARTS,
        mlp.PART,
        moe.PART,
        linear_loss.PART,
        training.PART,
        *transformer.PARTS,
        long_sequences.PART,
        sentences.PART,
        serving.PART,
        compiling.PART,
        *tuning.PARTS,
        *trust.PARTS,
    )
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    option = parser.add_argument
    option("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    option("-o", "--output", type=Path, default=Path("build/bench.json"), help="the JSON file (%(default)s)")
    option("--cases", type=int, nargs="+", choices=stack.CASES, metavar="N", help="Transformer cases; by default all")
    option("--force-arch", metavar="ARCH", help="also run each Transformer with the kernels for ARCH, such as sm_86")
    option("--no-peer", action="store_true", help="leave out the peers from torch.compile, which are slow to make")
    option(
        "--match", nargs="+", default=[""], metavar="TEXT", help="only the rows cases with one of these in their name"
    )
    option("--every-peer", action="store_true", help="compile the peer of every rows case, not of a sample")
    option("--sample", type=Path, metavar="FILE", help="read the trained blocks from FILE rather than the Hub")
    option("--save-sample", type=Path, metavar="FILE", help="only write that file, for a machine with no network")
    option("--rehearse", action="store_true", help="run on the CPU with tiny shapes, to check the benchmark itself")
    option("--timeout", type=float, default=300, metavar="SECONDS", help="for each stage of a job (%(default)s)")
    arguments = parser.parse_args()
    for name in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part named {name!r}; choose from {', '.join(PARTS)}")
    if arguments.sample and not arguments.sample.is_file():
        parser.error(f"{arguments.sample} is not a file")
    if not (arguments.rehearse or arguments.save_sample or torch.cuda.is_available()):
        parser.error("PyTorch finds no GPU; --rehearse runs without one")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.save_sample:
        accuracy.save_sample(arguments.save_sample)
        return 0
    setup = Setup(
        device="cpu" if arguments.rehearse else "cuda",
        cases=arguments.cases or list(stack.CASES),
        compiled_peer=not arguments.no_peer,
        sample=arguments.sample,
        match=arguments.match,
        every_peer=arguments.every_peer,
        force_arch=arguments.force_arch,
    )
    report = Report(setup, arguments.output)
    parts = [PARTS[name] for name in dict.fromkeys(arguments.parts or PARTS)]
    jobs = [(part, job) for part in parts for job in part.jobs(setup).items()]
    results = run_jobs([job for _, job in jobs], setup, arguments.timeout)
    for part, its_rows in itertools.groupby(results, key=lambda numbered: jobs[numbered[0]][0]):
        report.begin(part)
        for _, row in its_rows:
            report.add(part, row)
        report.end(part)
    print(f"\nWrote {arguments.output}")
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
