"""Arithmetic on swept names, such as cdiv(N, BLOCK). It is parsed as Python, but never run as Python."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

Params = Mapping[str, int]

MAX_LENGTH = 200
_MAX_BITS = 256  # of a power or a shift, which could otherwise fill the memory


def _power(base: float, power: float) -> float:
    if isinstance(base, int) and (base.bit_length() - 1) * power > _MAX_BITS:
        raise ValueError("the power is too large")
    if base < 0 and power % 1:
        raise ValueError("the power is not a real number")
    result: float = base**power
    return result


def _shift(value: int, bits: int) -> int:
    if bits > _MAX_BITS:
        raise ValueError("the shift is too large")
    return value << bits


def cdiv(a: float, b: float) -> float:
    return -(-a // b)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: _shift,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"cdiv": cdiv, "min": min, "max": max}


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"an expression may have {MAX_LENGTH} characters, not {len(text)}")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise ValueError(f"{text!r} is not a number or an expression") from None


def _value(node: ast.expr, params: Params) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in params:
            return params[name]
        case ast.Name(name):
            raise ValueError(f"{name} is not a swept name")
        case ast.Tuple(items):
            return tuple(_value(item, params) for item in items)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_number(operand, params))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_number(left, params), _number(right, params))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_number(argument, params) for argument in arguments))
    raise ValueError("only + - * / // % ** << and cdiv, min and max are allowed")


def _number(node: ast.expr, params: Params) -> float:
    value = _value(node, params)
    if not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a number")
    return value


def names_in(expression: object) -> set[str]:
    """Anything but a string stands for itself, and has none."""
    if not isinstance(expression, str):
        return set()
    return {node.id for node in ast.walk(_parse(expression)) if isinstance(node, ast.Name)} - _FUNCTIONS.keys()


def evaluate(expression: object, params: Params) -> Any:
    if not isinstance(expression, str):
        return expression
    tree = _parse(expression)
    try:
        return _value(tree, params)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ValueError(f"cannot work out {expression!r}: {error}") from None


def whole(value: object, what: str, least: int = 0) -> int:
    """Takes 1e8 too."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value < 2**63 or value % 1:
        raise ValueError(f"{what} must be a whole number from {least} to 2^63 - 1, not {value!r}")
    return int(value)


def split(text: str, opening: str = "(", closing: str = ")") -> list[str]:
    """Splits at the commas that are in no brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in opening) - (character in closing)
        if character == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]
