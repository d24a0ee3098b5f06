"""What a remote job runs, once Kiln is installed there."""

import argparse
import sys
import tempfile
from pathlib import Path

from kiln.bench import _cli, _parcel


def serve() -> None:
    with tempfile.TemporaryDirectory() as folder:
        options, moved = _parcel.unpack_request(Path(folder))
        result = _cli.measure(argparse.Namespace(**options), moved)
    print("", *_parcel.result_lines(result.to_dict()), sep="\n", flush=True)


if __name__ == "__main__":
    sys.exit(_cli.guarded(serve))
