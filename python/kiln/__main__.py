"""Starts the `kiln` command, a C program, where it can find the NVRTC that pip installed."""

import os
import signal
import sys

from kiln._nvrtc import wheel_folders


def main() -> None:
    folders = filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheel_folders()])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    command = os.path.join(os.path.dirname(__file__), "kiln")
    os.execve(command, ["kiln", *sys.argv[1:]], {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(folders)})


if __name__ == "__main__":
    main()
