"""Lists all that a program may rely on, one fact to a line: the C API with its layouts, the Python API, the flags
and the environment variables.

PYTHONPATH=build/python python tests/promises/interface.py > tests/promises/interface.txt
"""

import importlib
import inspect
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pycparser import CParser, c_ast, c_generator

import kiln
import kiln.torch_ops

INCLUDE = Path(__file__).parents[2] / "include"
PACKAGE = Path(kiln.__file__).parent
STANDARD_TYPES = (
    "typedef int size_t, int32_t, uint32_t, int64_t, uint64_t, uint8_t;"  # the parser needs only their names
)
MADE_BY_KILN = ("kiln.CompiledArtifact", "kiln.Job", "kiln.Operator", "kiln.Transformer")  # from private handles


def output(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options).stdout


# ---- C ----


def declarations():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("stddef.h", "stdint.h"):
            Path(folder, name).touch()
        text = output("cc", "-E", "-P", "-U__GNUC__", "-nostdinc", "-I", folder, "-I", INCLUDE, INCLUDE / "kiln/kiln.h")
    return CParser().parse(STANDARD_TYPES + text).ext[STANDARD_TYPES.count(",") + 1 :]


def spelled(node):
    """A declaration without the names of its parameters, which may change."""

    class Unnamer(c_ast.NodeVisitor):
        def visit_ParamList(self, parameters):
            for parameter in parameters.params:
                inner = parameter.type
                while not isinstance(inner, c_ast.TypeDecl):
                    inner = inner.type
                inner.declname = None
            self.generic_visit(parameters)

    Unnamer().visit(node)
    return c_generator.CGenerator().visit(node)


def c_facts():
    """Each line, with a C expression for the number that ends it, if one does."""
    for node in declarations():
        inner = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
        if isinstance(inner, c_ast.Enum):
            yield from ((f"constant {item.name} =", item.name) for item in inner.values.enumerators)
        if isinstance(inner, c_ast.Struct) and inner.decls:
            for member in inner.decls:
                yield f"member of {node.name}: {spelled(member)} at", f"offsetof({node.name}, {member.name})"
            if inner.decls[0].name != "header":  # only such a struct may grow
                yield f"size of {node.name}:", f"sizeof({node.name})"
        if isinstance(inner, c_ast.Enum | c_ast.Struct):
            yield from [(f"type {node.name}", None)] * bool(node.name)
        else:
            yield f"declaration {spelled(node)}", None


def c_interface():
    facts = list(c_facts())
    prints = "".join(f'printf("%lld\\n", (long long)({number or 0}));' for _, number in facts)
    with tempfile.TemporaryDirectory() as folder:
        source = f'#include "kiln/kiln.h"\n#include <stdio.h>\nint main(void) {{ {prints} }}'
        output("cc", "-x", "c", "-", "-I", INCLUDE, "-o", Path(folder, "numbers"), input=source)
        values = output(Path(folder, "numbers")).split()
    yield from (f"{line} {value}" if number else line for (line, number), value in zip(facts, values, strict=True))
    for symbol in output("nm", "-D", "--defined-only", "--format=just-symbols", PACKAGE / "libkiln.so.0").split():
        if "@" in symbol and "KILN_PRIVATE" not in symbol:
            yield f"symbol {symbol.replace('@@', '@')}"


# ---- Python ----


def parameter_facts(name, function):
    """A parameter may be added after the others, or as a keyword, if it has a default."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"python {name}({', '.join(required)})"
    for place, p in enumerate(parameters):
        where = f" at {place}" if p.kind <= p.POSITIONAL_OR_KEYWORD else ""
        if p.name not in required:
            yield f"python {name}: {p.replace(annotation=p.empty)}{where}"


def object_facts(name, value):
    if name.endswith(".__init__") and name.removesuffix(".__init__") in MADE_BY_KILN:
        return
    if inspect.isfunction(value):
        yield from parameter_facts(name, value)
        return
    yield f"python {name}"
    for owner in value.__mro__ if inspect.isclass(value) else ():
        for member in [*vars(owner), *inspect.get_annotations(owner)] if owner.__module__.startswith("kiln") else ():
            if not member.startswith("_") or member in ("__init__", "__call__", "__getitem__"):
                found = getattr(value, member, None)
                yield from object_facts(f"{name}.{member}", getattr(found, "__func__", found))


def python_interface():
    names = [module.name for module in pkgutil.iter_modules(kiln.__path__, "kiln.") if "._" not in module.name]
    for module in map(importlib.import_module, ["kiln", *(name for name in names if name != "kiln.libkiln")]):
        for name in getattr(module, "__all__", ()):
            yield from object_facts(f"{module.__name__}.{name}", getattr(module, name))
    if hasattr(kiln, "__version__"):
        yield "python kiln.__version__"
    yield from (f"python option {name}" for name in sorted(kiln._call.Options.__optional_keys__))


def torch_interface():
    """What exported programs call. The arguments are named after the members of the C structs."""
    return [f"torch operator kiln::{name}" for name in sorted(kiln.torch_ops.OPERATORS)]


# ---- The command ----


def command_interface():
    from kiln.bench import _cli

    commands = re.findall(r"^  (\w+)  ", output(PACKAGE / "kiln", "--help"), re.MULTILINE)
    helps = {
        command: output(PACKAGE / "kiln", *command.split(), "--help")
        for command in [*commands, "bench diff", "bench show"]
    }
    subcommands = next(action for action in _cli.make_parser("kiln bench")._actions if isinstance(action.choices, dict))
    helps |= {f"bench {name}": parser.format_help() for name, parser in subcommands.choices.items()}
    for command, text in helps.items():
        yield f"command kiln {command}"
        for listed in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE):
            yield from (f"command kiln {command} {flag}" for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", listed))


def variables():
    """Those that the library and the package read."""
    sources = "".join(path.read_text() for path in [*(INCLUDE.parent / "src").rglob("*.c"), *PACKAGE.rglob("*.py")])
    return [f"variable {name}" for name in sorted(set(re.findall(r'"((?:KILN|KB)_[A-Z_]*[A-Z])"', sources)))]


def interface():
    parts = c_interface, python_interface, torch_interface, command_interface, variables
    return list(dict.fromkeys(line for part in parts for line in part()))


if __name__ == "__main__":
    sys.stdout.write("".join(f"{line}\n" for line in interface()))
