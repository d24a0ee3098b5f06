"""The benchmark tool's readers on seeded mutations of good inputs. Each gives a sound result, or raises ValueError.

KILN_FUZZ_ROUNDS sets how many mutations each reader gets.
"""

import base64
import copy
import json
import os
import random
import re
import zlib

import pytest
from checks import ROOT

from kiln.bench import Bench, BenchResult, ScalarSpec, TensorSpec, _builds, _cli, _hub, _parcel, _remote
from kiln.bench._contenders import Source
from kiln.bench._expressions import evaluate
from kiln.bench._launch import Launch, _dimensions
from kiln.bench._specs import Arguments, parse_spec

ROUNDS = int(os.environ.get("KILN_FUZZ_ROUNDS", "300"))
PARAMS = {"N": 6, "BLOCK": 4}
RESULTS = json.loads((ROOT / "tests/fuzz/corpus/results.json").read_text())["results"]

PIECES = [*"()[],:=.-+*/%@~'\" \t\r\n\0\\_é٣\ufeff\udce9", "**", "<<", "//", "..", "1e308", "1e999", "2**63", "99", "0"]
PIECES += ["0.5", "-1", "1j", "N", "None", "True", "...", "min(", "cdiv(", "if", "9" * 30, "(" * 90, "x" * 300]
VALUES = [None, True, 0, -1, 1.5, 2**63, 1e308, float("nan"), float("inf"), "", "\0", "\ud800", [], {}, [[]], {"a": {}}]


def mutated_text(text, dice):
    for _ in range(dice.choice([1, 1, 2, 4])):
        at = dice.randint(0, len(text))
        piece = dice.choice([dice.choice(PIECES), dice.choice(PIECES), "", text[dice.randint(0, at) : at]])
        text = text[:at] + piece + text[at + dice.choice([0, 0, 1, 3]) :]
    return text


def mutated(value, dice):
    """One part of it is changed, or removed."""
    if isinstance(value, str) and dice.random() < 0.9:
        return mutated_text(value, dice)
    if not (isinstance(value, dict | list) and value) or dice.random() < 0.1:
        return copy.deepcopy(dice.choice(VALUES))
    value = copy.copy(value)
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if dice.random() < 0.1:
        del value[key]
    else:
        value[key] = mutated(value[key], dice)
    return value


def read_expression(text):
    value = evaluate(text, PARAMS)
    functions = {"__builtins__": {}, "cdiv": lambda a, b: -(-a // b), "min": min, "max": max}
    assert repr(value) == repr(eval(text.strip(), functions, PARAMS))  # it has been found to be plain arithmetic


def read_spec(text):
    spec = parse_spec(text, False)
    if isinstance(spec, ScalarSpec) or spec.resolve(PARAMS).nbytes < 1 << 16:
        for its, tensor in Arguments([spec], PARAMS, "cpu", 0).tensors:
            assert tensor.shape == its.shape


def read_sweep(text):
    sweeps = _cli._sweeps([text])
    bench = Bench("b", [ScalarSpec(name, name) for name in sweeps], [], sweeps, flops="N")
    bench.fn(print)
    assert all(isinstance(work.flops, int) for work in bench._works())


def read_amount(text):
    bench = Bench("b", [ScalarSpec("n", "N")], [], {"N": [6]}, flops=text)
    bench.fn(print)
    assert (bench._works()[0].flops or 0) >= 0


def read_launch(text):
    launch = Launch(text, defines={"D": text})
    launch.values(PARAMS), launch.names(PARAMS)
    assert all(type(size) is int and size > 0 for size in _dimensions(text, PARAMS, "--grid"))


def read_kernel(text):
    text = text.replace("\0", "")  # no command's word has one
    source = Source.parse(text)
    assert text.startswith(source.where)
    if source.path is None:
        assert _hub.split_revision(source.where)[0].count("/") == 1


def read_timeout(text):
    assert _remote._seconds(text) >= 1


def read_builds(text):
    torch_version, _, rest = text.partition(" ")
    cuda, _, variants = rest.partition(" ")
    build = _builds.choose({"k": variants.split(" ")}, torch_version.strip("-"), cuda.strip("-"))
    assert 0 <= build.cuda < 1000


def read_source(text):
    for name in ("k.cu", "k.py"):
        with open(name, "w", errors="replace") as file:
            file.write(text)
        assert _parcel.pack_request({}, {name: Source.parse(name).path})


def read_results(document):
    result = BenchResult.from_dict(document)
    assert all(each.min_ms <= each.median_ms for each in result.kernel_results)
    assert BenchResult.from_dict(result.to_dict()).to_dict() == result.to_dict()
    assert len(result.to_csv_rows()[1]) == len(result.kernel_results)


def read_log(text):
    assert _parcel.find_result(text.splitlines()) in (None, RESULTS)


def log_of(content):
    return ["kiln-result 1/1 " + base64.b64encode(zlib.compress(json.dumps(content).encode())).decode()]


def read_parcel(content):
    assert json.dumps(_parcel.find_result(log_of(content))) == json.dumps(content["result"])


SEEDS = {
    read_expression: [
        "cdiv(N, BLOCK) * 2**3 - 1",
        "(1 << N) % 5 // max(N, 2.5, 3)",
        "(-N / 4, 'tanh', None)",
        "3**9%7",
    ],
    read_spec: [
        "x:4,N:bf16:output",
        "ids:min(N,3):int8:input:0..N",
        "m:2:bool",
        "u:3:uint8:input:1..9",
        "f:N:float8_e5m2:inout",
        "n=2*N",
    ],
    read_sweep: ["N=1e8,2**5,0.5", " N = min(1,2) "],
    read_amount: ["2 * N**3 / 4", "1e9"],
    read_launch: ["cdiv(N,BLOCK),2,1", "BLOCK"],
    read_kernel: ["org/name@v1:f", "~/k.cu:scale<float, 4>", "./folder:f"],
    read_timeout: ["90", "1.5h"],
    read_builds: [
        "- - torch29-cxx11-cu128-x86_64-linux torch-cuda",
        "2.9 cu126 torch-stable-abi210-cu126-x86_64-linux",
    ],
    read_source: ['#include "k.h"\n', "import k, a.b\nfrom c import d\n"],
    read_log: ["\n".join(["noise", *_parcel.result_lines(RESULTS)])],
    read_parcel: [{"version": 1, "result": {"a": 1}}],
    read_results: [RESULTS],
}


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")  # Python's, of such as "\d"
@pytest.mark.parametrize("read", SEEDS, ids=lambda read: read.__name__)
def test_a_mutated_input_is_read_or_refused(read):
    dice = random.Random(0)
    pool = list(SEEDS[read])
    for seed in pool:
        read(seed)
    for _ in range(ROUNDS):
        parent = dice.choice(pool)
        given = mutated_text(parent, dice) if isinstance(parent, str) else mutated(parent, dice)
        try:
            read(given)
        except ValueError as error:
            assert type(error) is ValueError, f"{given!r} gives a library's own error"
        except Exception as error:
            pytest.fail(f"{given!r} gives {error!r}")
        else:
            if len(str(given)) < 4096:
                pool.append(given)


@pytest.mark.parametrize(
    ("read", "given", "words"),
    [
        (read_expression, "3<<2**63", "the shift is too large"),
        (read_expression, "9**9**9", "the power is too large"),
        (read_expression, "(-1)**0.5", "not a real number"),
        (read_expression, "cdiv(N)", "cdiv() missing"),
        (read_amount, "-1e999", "flops must be a whole number"),
        (read_spec, "x:4:int8:input:0..129", "does not fit torch.int8"),
        (read_spec, "x:4:int64:input:0..2**63", "does not fit torch.int64"),
        (read_spec, "x:4:int32:input:0..1.5", "must be of whole numbers"),
        (read_source, "import (", "k.py is not valid Python"),
        (read_log, SEEDS[read_log][0][:-8], "the job's results came damaged"),
        (read_parcel, {"version": 1}, "came damaged"),
        (read_parcel, {"version": 2, "result": {}}, "different versions"),
        (read_results, RESULTS | {"version": 2}, "version is 2"),
    ],
    ids=lambda value: value.__name__ if callable(value) else "",
)
def test_a_refusal_names_its_cause(read, given, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        read(given)


def test_large_integers_are_exact():
    assert evaluate("(1 << 100) // (1 << 98), 3**97 % 7", {}) == (4, 3)


def test_a_range_may_be_written_as_a_size_may():
    assert parse_spec("ids:4:int32:input:0..1e3", False).high == 1000


def test_a_shape_without_its_comma_is_one_dimension():
    assert TensorSpec("x", shape="128").shape == TensorSpec("x", shape=128).shape == (128,)


def test_a_kernel_in_nobodys_home_is_not_found(kiln_bench):
    kiln_bench("list ~no-such-user/k.py").assert_refused("there is no file or folder ~no-such-user/k.py")


def test_a_job_is_not_sent_a_folder_that_an_include_names(write):
    path = Source.parse(write("k.cu", '#include "."')).path
    alone = _parcel.pack_request({}, {"k.cu": path})
    write("notes.txt", "not for the job")
    assert _parcel.pack_request({}, {"k.cu": path}) == alone


def test_unknown_keys_in_results_are_passed_over():
    def with_more(value):
        if isinstance(value, dict):
            return {key: item if key == "params" else with_more(item) for key, item in value.items()} | {"later": [1]}
        return list(map(with_more, value)) if isinstance(value, list) else value

    assert BenchResult.from_dict(with_more(RESULTS)) == BenchResult.from_dict(RESULTS)
