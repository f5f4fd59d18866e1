"""Element-wise arithmetic, as a value that can be compared, and as C expressions."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nntrain.backends.c.tree import MASK, Binary, Call, Cast, Choose, Code, Expr, Number, Type
from nntrain.graph import Constant, Copy, Function, Map, Node, Op, Spec, Value
from nntrain.ops.indexing import Select
from nntrain.ops.precision import Bitcast, FromBfloat16

DType = np.dtype[Any]

_ELEMENTS = {"f2": "u16", "f4": "f32", "f8": "f64", "b1": "u8", "u1": "u8", "u2": "u16"}
_ELEMENTS |= {"i4": "i32", "u4": "u32", "i8": "i64"}
"""How each of NumPy's types lies in memory. A float16 is only ever its bits."""

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_INFIX |= {"left_shift": "<<", "right_shift": ">>"}
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_COMPARISONS |= {"greater": ">", "greater_equal": ">="}
_LOGICAL = {"logical_and": "&", "logical_or": "|", "logical_xor": "^"}
_ON_MASKS = {"add": "|", "maximum": "|", "multiply": "&", "minimum": "&"}
_FUNCTIONS = {"absolute": "fabs", "fabs": "fabs", "power": "pow", "sqrt": "sqrt"}
_FUNCTIONS |= {name: name for name in ("rint", "floor", "ceil", "exp", "expm1", "tanh")}
_FUNCTIONS |= {name: name for name in ("log", "log1p", "sin", "cos", "erf")}
"""Those of maths.h, which take floats."""
_SPELLED = {"maximum", "minimum", "sign", "logical_not", "isnan", "isinf", "isfinite"}

_FUNCTION_COST = 16


def element_of(dtype: DType) -> str:
    return _ELEMENTS[dtype.str[1:]]


def has_type(dtype: DType) -> bool:
    return dtype.str[1:] in _ELEMENTS


def register_of(dtype: DType) -> Type:
    """Narrow integers are widened as they are loaded, and truth values become masks."""
    return Type(element_of(dtype) if dtype.itemsize >= 4 else "i32", "vector")


def is_elementwise(node: Node) -> bool:
    """Whether a formula can hold the node."""
    op, dtypes = node.op, [x.dtype for x in (*node.inputs, *node.outputs)]
    if not (isinstance(op, Map | Select | Copy | Bitcast) and all(map(has_type, dtypes))):
        return False
    if not isinstance(op, Map):
        return True
    name, dtype = op.ufunc.__name__, op.ufunc.resolve_dtypes((*dtypes[:-1], None))[0]
    if dtype == np.float16 or not has_type(dtype):
        return False
    if name in _FUNCTIONS:
        return dtype == np.float64 or (dtype == np.float32 and name != "erf")
    return name in _INFIX or name in _COMPARISONS or name in _LOGICAL or name in _SPELLED


def cost_of(op: Op) -> int:
    """Roughly, its instructions."""
    return _FUNCTION_COST if isinstance(op, Map) and op.ufunc.__name__ in _FUNCTIONS else 1


def is_number(x: Value) -> bool:
    """Whether it is one constant, which a formula holds itself."""
    return isinstance(x.base.node.op, Constant) and x.base.spec.size == 1


class Step(NamedTuple):
    op: Op
    operands: tuple[int, ...]
    dtype: DType


class Formula(NamedTuple):
    """Values are numbered: first the arguments, and then the result of each step."""

    arguments: tuple[DType, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    @staticmethod
    def of(
        arguments: Sequence[Value], nodes: Iterable[Node], results: Iterable[Value]
    ) -> "Formula":
        numbers, steps = {x: n for n, x in enumerate(arguments)}, list[Step]()

        def add(y: Value, op: Op, operands: tuple[int, ...]) -> int:
            steps.append(Step(op, operands, y.dtype))
            return numbers.setdefault(y, len(arguments) + len(steps) - 1)

        def number(x: Value) -> int:
            if x in numbers:
                return numbers[x]
            return add(x, x.base.node.op, ()) if is_number(x) else number(x.base)

        for node in nodes:
            if node.computes:
                op = Copy((), node.op.dtype) if isinstance(node.op, Copy) else node.op
                add(node.outputs[0], op, tuple(map(number, node.inputs)))
        numbered = tuple(map(number, results))
        return Formula(tuple(x.dtype for x in arguments), tuple(steps), numbered)

    @staticmethod
    def trace(body: Callable[..., Iterable[Value]], *dtypes: DType) -> "Formula":
        function = Function.trace(body, [Spec.of((), dtype) for dtype in dtypes])
        return Formula.of(function.arguments, function.nodes, function.results)

    @staticmethod
    def identity(dtype: DType) -> "Formula":
        return Formula((dtype,), (), (0,))

    @staticmethod
    def number(value: float, dtype: DType) -> "Formula":
        step = Step(Constant(np.array(value, dtype).tobytes(), Spec.of((), dtype)), (), dtype)
        return Formula((), (step,), (0,))

    @property
    def cost(self) -> int:
        return sum(cost_of(step.op) for step in self.steps if step.operands)

    def dtype(self, number: int) -> DType:
        count = len(self.arguments)
        return self.arguments[number] if number < count else self.steps[number - count].dtype

    def evaluate(self, code: Code, argument: Callable[[int], Expr]) -> Iterator[tuple[int, Expr]]:
        """Write the steps, and yield each result with its place among the results.

        An argument is asked for when it is first needed, and a result comes as soon as it can be
        stored, which is not before the last argument is in. Both keep few registers in use.
        """
        values: dict[int, Expr] = {}
        unread, waiting = set(range(len(self.arguments))), dict(enumerate(self.results))
        wanted = set(self.results)

        def value(number: int) -> Expr:
            if number in unread:
                unread.remove(number)
                values[number] = argument(number)
            return values[number]

        for number, (op, operands, dtype) in enumerate(self.steps, len(self.arguments)):
            typed = [(value(x), self.dtype(x)) for x in operands]
            values[number] = code.let("t", _step(code, op, typed, dtype))
            if number in wanted and not unread:
                for place in [place for place, result in waiting.items() if result <= number]:
                    yield place, values[waiting.pop(place)]
        yield from [(place, value(result)) for place, result in waiting.items()]


@functools.cache
def product_formula(dtype: DType) -> Formula:
    return Formula.trace(lambda a, b: [a * b], dtype, dtype)


@functools.cache
def widening(stored: DType, wanted: DType) -> Formula:
    """From an operand as it is stored, where uint16 holds bfloat16, to what a product takes."""
    if stored == np.uint16:
        return Formula.trace(lambda x: [FromBfloat16().decompose(x)], stored)
    return Formula.trace(lambda x: [x.astype(wanted)], stored)


def _step(code: Code, op: Op, operands: Sequence[tuple[Expr, DType]], dtype: DType) -> Expr:
    if isinstance(op, Constant):
        return number_of(op.array.item(), dtype)
    if isinstance(op, Bitcast):
        return Call(
            "from_bits" if dtype.kind == "f" else "bits_of", [operands[0][0]], register_of(dtype)
        )
    if isinstance(op, Map):
        *wanted, _ = op.ufunc.resolve_dtypes((*(own for _, own in operands), None))
        if op.ufunc.__name__.startswith("logical"):
            wanted = [dtype] * len(wanted)
        arguments = [code.let("t", cast(*x, to)) for x, to in zip(operands, wanted)]
        return apply(op.ufunc, wanted[0], *arguments)
    if isinstance(op, Select):
        condition, a, b = (cast(*x, to) for x, to in zip(operands, (np.dtype(bool), dtype, dtype)))
        return Choose(condition, a, b, a.type)
    return cast(*operands[0], dtype)


def number_of(value: float, dtype: DType) -> Expr:
    if dtype.kind == "b":
        return _is("!=", Number(value, MASK), 0)
    return Number(
        np.array(value, dtype).view("u2").item() if dtype == np.float16 else value,
        register_of(dtype),
    )


def _is(relation: str, x: Expr, other: Expr | float) -> Expr:
    return Binary(relation, x, other if isinstance(other, Expr) else Number(other, x.type), MASK)


def cast(x: Expr, source: DType, target: DType) -> Expr:
    single = np.dtype(np.float32)
    if source == target:
        return x
    if source == np.float16:
        return cast(Call("from_half", [x], register_of(single)), single, target)
    if target == np.float16:
        return Call("to_half", [cast(x, source, single)], MASK)
    if target.kind == "b":
        return _is("!=", x, 0)
    type = register_of(target)
    if source.kind == "b":
        return Choose(x, Number(1, type), Number(0, type), type)
    return x if x.type == type else Cast(x, type)


def apply(ufunc: np.ufunc, dtype: DType, x: Expr, y: Expr | None = None) -> Expr:
    """One of NumPy's functions on operands of this type, each of which may be read twice."""
    name, type = ufunc.__name__, x.type
    if name in _FUNCTIONS:
        return Call(f"{_FUNCTIONS[name]}_{type.element}", [x, y] if y else [x], type)
    if y is None:
        return _test(name, x)
    if name in _COMPARISONS:  # A mask's true may be -1, so an order of truth values needs numbers.
        x, y = (cast(each, dtype, np.dtype("i4")) if dtype.kind == "b" else each for each in (x, y))
        return _is(_COMPARISONS[name], x, y)
    if dtype.kind == "b":
        return Binary((_LOGICAL | _ON_MASKS)[name], x, y, type)
    if name in _INFIX:
        return Binary(_INFIX[name], x, y, type)
    takes_y = _is("<" if name == "maximum" else ">", x, y)
    if dtype.kind == "f" and not isinstance(y, Number):  # As in NumPy, NaN wins.
        takes_y = Binary("|", takes_y, _is("!=", y, y), MASK)
    return Choose(takes_y, y, x, type)


def _test(name: str, x: Expr) -> Expr:
    if name == "sign":
        below = Choose(_is("<", x, 0), Number(-1, x.type), x, x.type)
        return Choose(_is(">", x, 0), Number(1, x.type), below, x.type)
    if name == "logical_not":
        return _is("==", x, 0)
    finite = _is("==", Binary("*", x, Number(0, x.type), x.type), 0)
    tests = {"isfinite": finite, "isnan": _is("!=", x, x)}
    return tests.get(name) or Binary("^", finite, _is("==", x, x), MASK)
