"""The library and the package as they are installed. scripts/check-installs has the checks that take long."""

import os
import re
import shutil
from pathlib import Path

import pytest
from checks import BUILD, ROOT, run_program, run_python

import kiln

EXAMPLES = ROOT / "examples/installed"
PRODUCT = "[58.0, 64.0, 139.0, 154.0]\n"

# ---- cmake --install ----


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved since it was installed."""
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("the package is not in a build folder")
    folder = tmp_path_factory.mktemp("installed")
    run_program("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def test_the_library_has_a_soname_and_exports_only_its_own(prefix):
    library = next(prefix.rglob("libkiln.so"))
    dynamic = run_program("readelf", "--dynamic", library)
    assert "soname: [libkiln.so.0]" in dynamic
    assert not re.search(r"cuda|nvrtc|stdc\+\+|PATH", dynamic)
    exported = re.findall(r"^\w+ [^A] (\S+)", run_program("nm", "-D", "--defined-only", library), re.MULTILINE)
    assert all(name.startswith("kiln_") for name in exported)
    headers = "".join(path.read_text() for path in (prefix / "include/kiln").iterdir())
    declared = re.findall(r"^KILN_API [^(]*?(\w+)\(", headers, re.MULTILINE)
    assert {f"{name}@@KILN_0" for name in declared} == {name for name in exported if "@KILN_PRIVATE" not in name}
    assert kiln.__version__ in run_program(prefix / "bin/kiln", "info")


def test_cpp_through_cmake(prefix, tmp_path):
    run_program("cmake", "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run_program("cmake", "--build", tmp_path)
    assert run_program(tmp_path / "gemm") == PRODUCT


@pytest.mark.skipif(not (shutil.which("rustc") and shutil.which("pkg-config")), reason="it needs rustc and pkg-config")
def test_rust_through_pkg_config(prefix, tmp_path):
    def ask(*question):
        path = next(prefix.rglob("pkgconfig"))
        return run_program("pkg-config", *question, "kiln", env={**os.environ, "PKG_CONFIG_PATH": str(path)}).split()

    assert ask("--modversion") == [kiln.__version__]
    assert Path(ask("--cflags")[0].removeprefix("-I"), "kiln/kiln.h").exists()
    run_program("rustc", "--edition=2021", "-Dwarnings", EXAMPLES / "gemm.rs", *ask("--libs"), "--out-dir", tmp_path)
    assert run_program(tmp_path / "gemm", env={**os.environ, "LD_LIBRARY_PATH": ask("--variable=libdir")[0]}) == PRODUCT


# ---- The wheel ----

PROBE = """
import sys, kiln
print(kiln.__file__)
assert not {"torch", "numpy"} & sys.modules.keys()
assert not any(name in open("/proc/self/maps").read() for name in ("libcuda", "libnvrtc", "libtorch"))
import numpy
print(kiln.add(numpy.ones(2, "f"), numpy.ones(2, "f")))
"""

FROM_THE_HUB = """
import pathlib, sys, kernels, torch
loaded = kernels.get_local_kernel(pathlib.Path(sys.argv[1]))
x = torch.ones(2, 3, requires_grad=True)
loaded.linear(x, torch.ones(4, 3)).sum().backward()
print(x.grad[0].tolist(), loaded.nn.RMSNorm.__module__, sys.modules["kiln"].__file__.startswith(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """It is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run_python("-c", f"from scikit_build_core.build import build_sdist; build_sdist({str(folder)!r})", cwd=ROOT)
    sdist = next(folder.glob("*.tar.gz"))
    run_python(
        "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir", sdist, cwd=folder
    )
    return next(folder.glob("*.whl"))


def test_pip_install(wheel, tmp_path):
    assert "-cp310-abi3-" in wheel.name
    assert wheel.stat().st_size < 3e6
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path, wheel)
    assert {path.name.split("-")[0] for path in tmp_path.iterdir()} == {"bin", "kiln", "kiln_kernels"}
    assert {"py.typed", "_native.pyi"} <= {path.name for path in (tmp_path / "kiln").iterdir()}
    there = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path)}}
    assert run_python("-c", PROBE, **there).splitlines() == [str(tmp_path / "kiln/__init__.py"), "[2. 2.]"]
    assert kiln.__version__ in run_python(tmp_path / "bin/kiln", "info", **there)


def test_kernels_loads_the_hub_folder(wheel, tmp_path):
    run_python(ROOT / "scripts/hub_folder.py", wheel, tmp_path)
    alone = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": ""}}
    assert run_python("-c", FROM_THE_HUB, tmp_path, **alone) == "[4.0, 4.0, 4.0] kiln.nn True\n"
