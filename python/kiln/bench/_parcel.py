"""What passes between the client and a remote job: the request in variables, and the results in lines of its log."""

import ast
import base64
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

VERSION = 1
MAX_REQUEST_BYTES = 512 << 10  # once packed; a process's whole environment must fit in about 2 MiB
MAX_FILE_BYTES = 64 << 20

_MAX_UNPACKED_BYTES = 512 << 20
_VARIABLE, _VARIABLE_BYTES = "KILN_REQUEST_", 64 << 10
_MARK, _LINE_BYTES = "kiln-result", 2000
_LINE = re.compile(rf"{_MARK} (\d+)/(\d+) (\S+)")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)


def _pack(content: Mapping[str, Any], size: int) -> list[str]:
    text = base64.b64encode(zlib.compress(json.dumps({"version": VERSION, **content}).encode())).decode()
    return [text[start : start + size] for start in range(0, len(text), size)]


def _unpack(pieces: Iterable[str], what: str, key: str) -> dict[str, Any]:
    """`key` is one under which it must have an object."""
    damaged = ValueError(f"{what} came damaged")
    try:
        stream = zlib.decompressobj()
        content = json.loads(stream.decompress(base64.b64decode("".join(pieces)), _MAX_UNPACKED_BYTES))
    except (ValueError, zlib.error):
        raise damaged from None
    if not (stream.eof and isinstance(content, dict)):  # the checksum is at the stream's end
        raise damaged
    if content.get("version") != VERSION:
        raise ValueError("the job's Kiln and this one speak different versions; choose another --remote-ref")
    if not isinstance(content.get(key), dict):
        raise damaged
    return content


def _imports(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes(), path)
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"{path} is not valid Python: {error}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _gather(path: Path, files: set[Path]) -> None:
    """Adds a folder's files; or a file, and those beside it that it includes or imports."""
    if path.is_dir():
        for entry in path.iterdir():
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            if entry.is_file():
                files.add(entry)
            elif not entry.is_symlink():
                _gather(entry, files)
    elif path.is_file() and path not in files:
        files.add(path)
        if path.suffix != ".py":
            included = _INCLUDE.findall(path.read_text("utf-8-sig", "replace"))
            neighbours = [name for name in included if os.path.isfile(path.parent / name)]
        else:
            names = {name.partition(".")[0] for name in _imports(path)}
            packages = [name for name in names if os.path.isfile(path.parent / name / "__init__.py")]
            neighbours = [f"{name}.py" for name in names if os.path.isfile(path.parent / f"{name}.py")] + packages
        for neighbour in neighbours:
            _gather(Path(os.path.normpath(path.parent / neighbour)), files)


def pack_request(options: Mapping[str, Any], paths: Mapping[str, Path]) -> dict[str, str]:
    """`paths` has the local files and folders, by the words that name them in the options."""
    absolute = {word: Path(os.path.abspath(path)) for word, path in paths.items()}
    files: set[Path] = set()
    for word, path in absolute.items():
        if not path.exists():
            raise ValueError(f"there is no file or folder {word}")
        _gather(path, files)
    root = os.path.commonpath([path.parent for path in (*files, *absolute.values())] or [Path("/")])
    too_large = ValueError(
        f"the local files must compress to {MAX_REQUEST_BYTES >> 10} KiB; put larger kernels on the Hub"
    )
    if sum(file.stat().st_size for file in files) > MAX_FILE_BYTES:
        raise too_large
    request = {
        "options": options,
        "moved": {word: str(path.relative_to(root)) for word, path in absolute.items()},
        "files": {str(file.relative_to(root)): file.read_bytes().decode("latin-1") for file in sorted(files)},
    }
    pieces = _pack(request, _VARIABLE_BYTES)
    if sum(map(len, pieces)) > MAX_REQUEST_BYTES:
        raise too_large
    return {f"{_VARIABLE}{number}": piece for number, piece in enumerate(pieces)}


def unpack_request(folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Writes the files under `folder`, and gives the options and where each local path now is."""
    count = sum(name.startswith(_VARIABLE) for name in os.environ)
    if not count:
        raise ValueError("there is no request in the environment; `kiln bench --remote` starts this module")
    request = _unpack((os.environ.pop(f"{_VARIABLE}{number}", "") for number in range(count)), "the request", "files")
    for name, content in request["files"].items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode("latin-1"))
    return request["options"], {word: str(folder / name) for word, name in request["moved"].items()}


def result_lines(result: Mapping[str, Any]) -> Iterator[str]:
    pieces = _pack({"result": result}, _LINE_BYTES)
    return (f"{_MARK} {number}/{len(pieces)} {piece}" for number, piece in enumerate(pieces, 1))


def is_result_line(line: str) -> bool:
    return _LINE.search(line) is not None


def find_result(log: Iterable[str]) -> dict[str, Any] | None:
    """None unless every piece is there."""
    matches = [match for line in log for match in _LINE.finditer(line)]
    pieces = {int(match[1]): match[3] for match in matches}
    if not matches or len(pieces) != int(matches[-1][2]):
        return None
    result: dict[str, Any] = _unpack(map(pieces.__getitem__, sorted(pieces)), "the job's results", "result")["result"]
    return result
