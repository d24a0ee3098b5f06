"""The `kiln` command. Subcommands that load Python kernels run here, and all others in the C program."""

import os
import signal
import sys
from typing import NoReturn

from kiln._nvrtc import wheel_folders

_PYTHON_BENCH_COMMANDS = ("quick", "run", "list", "hardware")


def _run_in_c(words: list[str]) -> NoReturn:
    """Starts it where it can find the NVRTC that pip installed."""
    folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheel_folders()])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    command = os.path.join(os.path.dirname(__file__), "kiln")
    os.execve(command, ["kiln", *words], {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(folders)})


def _run_in_python(words: list[str], program: str) -> NoReturn:
    try:
        from kiln.bench import _cli
    except ModuleNotFoundError as error:
        sys.exit(f"kiln: {program} needs {error.name}; `pip install 'kiln-kernels[bench]'` installs it")
    sys.exit(_cli.main(words, program))


def main() -> None:
    words = sys.argv[1:]
    if len(words) > 1 and words[0] == "bench" and words[1] in _PYTHON_BENCH_COMMANDS:
        _run_in_python(words[1:], "kiln bench")
    _run_in_c(words)


def kernels_bench() -> None:
    """The `kernels-bench` command, which the package in compat/ installs."""
    _run_in_python(sys.argv[1:], "kernels-bench")


if __name__ == "__main__":
    main()
