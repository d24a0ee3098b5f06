"""Finding and loading what -k names."""

from __future__ import annotations

import importlib
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from kiln.bench import _hub
from kiln.bench._expressions import Params
from kiln.bench._launch import CudaModule, Launch, TritonModule, is_triton_kernel

PACKAGES = ("kiln", "torch")

_serial = itertools.count()
_folders: set[Path] = set()  # of the files imported so far


def describe(error: BaseException) -> str:
    """One line. Kiln's own refusals need no type before them."""
    line = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
    line = line.encode(errors="replace").decode().replace("\0", "")
    return (
        line if line and type(error) in (ValueError, RuntimeError) else f"{type(error).__name__}: {line}".rstrip(": ")
    )


def _homes(module_name: str) -> set[Path]:
    """The folders on the import path that a loaded module came from."""
    spec = getattr(sys.modules.get(module_name), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return {Path(place).parent for place in places if place}


def _forget_namesakes(folder: Path) -> None:
    """Python would hand out another file's neighbour in place of the one in `folder` that has the same name."""
    names = {entry.name.partition(".")[0] for entry in folder.iterdir()}
    taken = {name for name in names if _homes(name) & (_folders - {folder})}
    for name in list(sys.modules):
        if name.partition(".")[0] in taken:
            del sys.modules[name]


def import_file(path: Path) -> ModuleType:
    """Its folder leads the import path meanwhile, as when Python runs a script, and stays at the end afterwards."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    spec = importlib.util.spec_from_file_location(f"_kiln_bench_file_{next(_serial)}", path.resolve())
    if not (spec and spec.loader):
        raise ValueError(f"{path} is not a Python file")
    folder = path.resolve().parent
    _forget_namesakes(folder)
    _folders.add(folder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(folder))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(folder))
    return module


def public_functions(module: object) -> list[str]:
    values = {name: getattr(module, name, None) for name in getattr(module, "__all__", None) or dir(module)}
    return sorted(name for name, value in values.items() if name[0] != "_" and callable(value))


@dataclass(frozen=True)
class Source:
    """What one item of -k says: WHERE or WHERE:FUNCTION."""

    where: str
    function: str | None

    @classmethod
    def parse(cls, text: str) -> Source:
        where, colon, function = text.partition(":")
        if file := re.fullmatch(r"(.*?\.(?:py|cu)):(.+)", text):
            return cls(file[1], file[2])
        return cls(text, None) if not colon or os.path.exists(text) else cls(where, function)

    @property
    def path(self) -> Path | None:
        """None for a package or a Hub id."""
        path = Path(os.path.expanduser(self.where))  # unlike Path's, these take any text
        local = os.path.isdir(path) or path.suffix in (".py", ".cu") or self.where.startswith((".", "/", "~"))
        return path if local and self.where and self.where not in PACKAGES else None


def load_module(source: Source, path: Path | None, trust_remote_code: bool) -> object:
    if source.where in PACKAGES:
        return importlib.import_module(source.where)
    if path is None:
        return _hub.load(source.where, trust_remote_code)
    if not path.is_dir():
        return import_file(path)
    import kernels

    return kernels.get_local_kernel(path.resolve(), trust_remote_code=trust_remote_code)


@dataclass(frozen=True)
class Contender:
    name: str
    module: object  # the path of a .cu file, or what was loaded
    function: str | None

    def kernel(self, launch: Launch, params: Params) -> object:
        """What a bench's function is given at one point: the module, or the function that was named."""
        module = self.module
        if isinstance(module, Path):
            module = CudaModule(module, launch, params)
        elif launch.grid is not None:
            module = TritonModule(module, launch, params)
        if self.function is None:
            return module
        function = _find(module, self.function)
        if is_triton_kernel(function):
            raise ValueError(f"{self.function} is a Triton kernel, and needs --grid")
        return function


def _find(module: object, function: str) -> object:
    for name in function.split("."):
        module = getattr(module, name)
    return module


@dataclass(frozen=True)
class Loader:
    has_cuda: bool
    trust_remote_code: bool
    function: str | None  # for those that name none
    moved: Mapping[str, str]  # where local files now are, in a remote job

    def load_all(self, kernel_ids: Sequence[str]) -> list[Contender]:
        if isinstance(kernel_ids, str) or not kernel_ids:
            raise ValueError("give a list of at least one kernel")
        contenders = []
        for index, kernel_id in enumerate(kernel_ids):
            repeats = kernel_ids[:index].count(kernel_id)
            try:
                contenders.append(self._load(kernel_id, f"{kernel_id} #{repeats + 1}" if repeats else kernel_id))
            except Exception as error:
                raise RuntimeError(f"cannot load {kernel_id!r}: {describe(error)}") from error
        return contenders

    def _load(self, kernel_id: str, name: str) -> Contender:
        source = Source.parse(kernel_id)
        function = source.function or self.function
        path = Path(self.moved[source.where]) if source.where in self.moved else source.path
        if path and not path.exists():
            raise ValueError(f"there is no file or folder {path}")
        if path and path.suffix == ".cu":
            if not self.has_cuda:
                raise ValueError("a .cu file needs a CUDA GPU")
            return Contender(name, path, function)
        module = load_module(source, path, self.trust_remote_code)
        try:
            if function is None or callable(_find(module, function)):
                return Contender(name, module, function)
        except AttributeError:
            pass
        known = public_functions(module)
        listed = ", ".join(known[:20]) + (", ..." if known[20:] else "")
        raise ValueError(f"it has no function {function!r}; it has {listed or 'none'}")
