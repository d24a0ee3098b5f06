"""Lays out a wheel of Kiln as a kernel repository for the Hugging Face Hub, which the package `kernels` loads."""

import argparse
import hashlib
import json
import re
import shutil
import zipfile
from pathlib import Path

# Kiln is linked to neither PyTorch nor CUDA, but a variant's name must give the oldest of each that it works with.
_FRAMEWORK = "torch-stable-abi28"
_BACKENDS = {"cpu": "cpu", "cu120": "cuda", "cu130": "cuda"}

_ENTRY = '''"""Kiln. A process holds one copy, so this becomes `kiln`, unless the same version is imported already."""

import importlib as _importlib
import importlib.util as _util
import os as _os
import sys as _sys

if "kiln" not in _sys.modules:
    _spec = _util.spec_from_file_location("kiln", _os.path.join(_os.path.dirname(__file__), "kiln", "__init__.py"))
    _sys.modules["kiln"] = _util.module_from_spec(_spec)
    try:
        _spec.loader.exec_module(_sys.modules["kiln"])
    except BaseException:
        del _sys.modules["kiln"]
        raise

from kiln import *
from kiln import __all__, __version__

if __version__ != "{version}":
    raise ImportError(f"this is Kiln {version}, but Kiln {{__version__}} is imported already")


def __getattr__(name):
    return _importlib.import_module("kiln.nn") if name == "nn" else getattr(_sys.modules["kiln"], name)
'''


def lay_out(wheel: Path, folder: Path) -> None:
    named = re.fullmatch(r"kiln_kernels-([^-]+)-cp\d+-abi3-.*linux.*?_(x86_64|aarch64)\.whl", wheel.name)
    if not named:
        raise SystemExit(f"{wheel} is not a wheel of Kiln for Linux")
    version, machine = named.groups()
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()[:12]
    for name, backend in _BACKENDS.items():
        variant = folder / "build" / f"{_FRAMEWORK}-{name}-{machine}-linux"
        shutil.rmtree(variant, ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(variant, [path for path in archive.namelist() if _is_needed(path)])
        (variant / "__init__.py").write_text(_ENTRY.format(version=version))
        metadata = {
            "name": "kiln",
            "id": f"_kiln_{name}_{digest}",
            "version": 1,
            "license": "Apache-2.0",
            "python-depends": [],
            "backend": {"type": backend},
        }
        (variant / "metadata.json").write_text(json.dumps(metadata, indent=2) + "\n")


def _is_needed(path: str) -> bool:
    """The command has no use there."""
    return ".dist-info/" not in path and path != "kiln/kiln"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("folder", type=Path)
    lay_out(**vars(parser.parse_args()))
