"""`kiln bench quick`, `run`, `list` and `hardware`."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import kiln
from kiln.bench import _compatibility, _remote
from kiln.bench._bench import Bench
from kiln.bench._contenders import Loader, Source, describe, import_file, public_functions
from kiln.bench._expressions import evaluate, split, whole
from kiln.bench._results import BenchResult, print_results
from kiln.bench._specs import parse_spec

INTERRUPTED = 130

_KERNELS_HELP = """separated by commas: a Hub id[@revision], a kernel's folder, a .py or .cu file, kiln or torch; each
may end with :FUNCTION. The first is the baseline"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


class _Argument(argparse.Action):
    """Keeps --arg and --kwarg in one list, in order."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, text: Any, option: str | None = None) -> None:
        namespace.arguments = [*namespace.arguments, (text, self.const)]


def _add_measuring(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("-k", "--kernels", required=True, action="append", help=_KERNELS_HELP)
    option("-w", "--warmup", type=int, default=10, metavar="N", help="the fewest calls to warm up with (10)")
    option("-n", "--iterations", type=int, default=100, metavar="N", help="the samples to take (100)")
    option("-o", "--output", action="append", default=[], metavar="FILE", help="write .csv, .html or JSON; repeatable")
    option("--validate", action="store_true", help="check the results at every point")
    option("--atol", type=float, default=1e-3, help="validation's absolute tolerance (1e-3)")
    option("--rtol", type=float, default=1e-3, help="validation's relative tolerance (1e-3)")
    option("--cache", choices=("warm", "cold"), default="warm", help="cold flushes L2 before each call (warm)")
    option("--no-metrics", action="store_true", help="leave out peak memory and utilisation")
    option("--profile", action="store_true", help="also print torch.profiler's breakdown")
    option("--trust-remote-code", action="store_true", help="admit publishers that the Hub does not vouch for")

    option = parser.add_argument_group("launching .cu and Triton kernels; sizes may be expressions").add_argument
    option("--grid", metavar="X[,Y[,Z]]")
    option("--block", metavar="X[,Y[,Z]]")
    option("--shared", metavar="BYTES", help="dynamic shared memory")
    option("-D", "--define", action="append", default=[], metavar="NAME[=VALUE]", help="a macro, or a Triton constexpr")

    option = parser.add_argument_group("running on Hugging Face Jobs").add_argument
    option("--remote", metavar="FLAVOR", help="one that `hardware` lists")
    option("--remote-timeout", default="30m", metavar="TIME", help="in s, m, h or d (30m)")
    option("--remote-namespace", metavar="NAME", help="who pays ($KB_JOB_NAMESPACE, or you)")
    option("--remote-url", metavar="URL", help="the git repository to install Kiln from ($KILN_REMOTE_URL)")
    option("--remote-ref", metavar="REF", help="its branch, tag or commit ($KB_REMOTE_REF)")


def make_parser(program: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=program, description="Checks kernels against each other, and says which is faster.")
    parser.add_argument("--version", action="version", version=f"kiln {kiln.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    quick = command("quick", "measure a function, given its arguments")
    option = quick.add_argument
    option("-f", "--fn", help="the function, for kernels that name none")
    forms = "NAME:SHAPE[:DTYPE[:ROLE[:LOW..HIGH]]] for a tensor, or NAME=VALUE for a scalar; repeatable"
    option("-a", "--arg", action=_Argument, const=False, dest="arguments", default=[], metavar="ARG", help=forms)
    option("--kwarg", action=_Argument, const=True, dest="arguments", metavar="ARG", help="the same, as a keyword")
    option("-s", "--sweep", action="append", default=[], metavar="NAME=A,B,...", help="repeatable")
    option("--flops", help="of a call; may be an expression in the swept names")
    option("--bytes", help="that a call moves; likewise (the sum of the tensors' sizes)")
    _add_measuring(quick)

    run = command("run", "measure what a bench file describes")
    run.add_argument("file", metavar="BENCH_FILE")
    _add_measuring(run)

    listing = command("list", "list a kernel's functions")
    listing.add_argument("kernel", metavar="KERNEL")
    listing.add_argument("--trust-remote-code", action="store_true")
    command("hardware", "list the flavors for --remote")
    return parser


def _sweeps(texts: Sequence[str]) -> dict[str, list[int]]:
    sweeps: dict[str, list[int]] = {}
    for text in texts:
        name, equals, values = (part.strip() for part in text.partition("="))
        try:
            if not (equals and name.isidentifier()) or name in sweeps:
                raise ValueError("the form is NAME=A,B,..., once for each name")
            numbers = [evaluate(value, {}) for value in split(values)]
            large = [isinstance(number, float) and number >= 1e3 and number.is_integer() for number in numbers]
            sweeps[name] = [
                whole(number, name) if as_int else number for number, as_int in zip(numbers, large, strict=True)
            ]
        except ValueError as error:
            raise ValueError(f"--sweep {text!r}: {error}") from None
    return sweeps


def _launch_options(options: argparse.Namespace, swept: Mapping[str, object]) -> dict[str, Any]:
    """Those that were given. As with a C compiler, -D NAME means 1, unless the name is swept."""
    launch = {name: value for name in ("grid", "block", "shared") if (value := getattr(options, name)) is not None}
    for text in options.define:
        name, equals, value = text.partition("=")
        if not name.isidentifier():
            raise ValueError(f"-D {text!r}: the form is NAME or NAME=VALUE")
        launch.setdefault("defines", {})[name] = value if equals else name if name in swept else 1
    return launch


def _quick_bench(options: argparse.Namespace) -> Bench:
    specs = [parse_spec(text, keyword) for text, keyword in options.arguments]
    functions = [Source.parse(kernel).function or options.fn for kernel in kernel_ids(options)]
    if not all(functions):
        raise ValueError("give the function with --fn, or after each kernel as KERNEL:FUNCTION")
    sweeps = _sweeps(options.sweep)
    launch = _launch_options(options, sweeps)
    bench = Bench(options.fn or functions[0], specs, [], sweeps, options.flops, options.bytes, **launch)
    bench.fn(lambda function, /, *arguments, **keywords: function(*arguments, **keywords))
    return bench


def _file_bench(options: argparse.Namespace, path: str) -> Bench:
    _compatibility.install()
    try:
        module = import_file(Path(path))
    except Exception as error:
        raise ValueError(f"cannot load {options.file}: {describe(error)}") from error
    benches = list({id(value): value for value in vars(module).values() if isinstance(value, Bench)}.values())
    if len(benches) != 1:
        raise ValueError(f"{options.file} must hold exactly one Bench, not {len(benches)}")
    launch = _launch_options(options, benches[0].params)
    launch["defines"] = {**benches[0].launch.defines, **launch.get("defines", {})}
    benches[0].launch = replace(benches[0].launch, **launch)
    return benches[0]


def kernel_ids(options: argparse.Namespace) -> list[str]:
    return [kernel for text in options.kernels for kernel in split(text, "(<", ")>")]


def measure(options: argparse.Namespace, moved: Mapping[str, str]) -> BenchResult:
    quick = options.command == "quick"
    bench = _quick_bench(options) if quick else _file_bench(options, moved.get(options.file, options.file))
    bench._moved = moved
    return bench.run(
        kernel_ids(options),
        options.warmup,
        options.iterations,
        options.validate,
        options.atol,
        options.rtol,
        collect_metrics=not options.no_metrics,
        profile=options.profile,
        cold=options.cache == "cold",
        trust_remote_code=options.trust_remote_code,
        function=options.fn if quick else None,
    )


def _measure_and_report(options: argparse.Namespace) -> None:
    for path in map(Path, options.output):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'there is no such folder'}")
    if options.remote and options.command == "quick":
        _quick_bench(options)  # a mistake should not cost a job
    result = _remote.measure(options, kernel_ids(options)) if options.remote else measure(options, {})
    if result.kernel_results:
        print_results(result)
        for path in options.output:
            result.save(path)
            print(f"Wrote {path}")
    if result.failures:
        raise RuntimeError(f"{result.failures[0].kernel_id} failed: {result.failures[0].error}")
    if result.validation and not result.validation.all_passed:
        raise RuntimeError("validation failed")


def _list_functions(options: argparse.Namespace) -> None:
    module = Loader(True, options.trust_remote_code, None, {}).load_all([options.kernel])[0].module
    if isinstance(module, Path):
        text = re.sub(r"//.*|/\*[\s\S]*?\*/", "", module.read_text(errors="replace"))
        names = re.findall(r"__global__[^;{]*?\b(?!__)(\w+)\s*\(", re.sub(r"__\w+__\s*\([^;{]*?\)(?=\s+\w)", "", text))
        names = sorted(set(names))
    else:
        names = public_functions(module)
    if not names:
        raise ValueError(f"{options.kernel} has no public function")
    print("\n".join(names))


def guarded(action: Callable[[], None]) -> int:
    """Gives the exit status. A failure is one line on standard error."""
    try:
        action()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 1
    except Exception as error:
        print(f"kiln: {describe(error)}", file=sys.stderr)
        return 1
    return 0


def main(words: Sequence[str], program: str = "kiln bench") -> int:
    actions: dict[str, Callable[[argparse.Namespace], None]] = {
        "quick": _measure_and_report,
        "run": _measure_and_report,
        "list": _list_functions,
        "hardware": lambda options: _remote.print_hardware(),
    }

    def act() -> None:
        options = make_parser(program).parse_args(words)
        actions[options.command](options)

    return guarded(act)
