"""ONNX's matrix products: Gemm, MatMul and Einsum."""

import math
import string
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nntrain.interop.importing import Builder, Const, Operand, Tensor, folding, ops
from nntrain.interop.importing.errors import AcrossSamplesError, UnsupportedError
from nntrain.interop.importing.node import Converter
from nntrain.interop.onnx.node import OnnxNode


def _gemm(b: Builder, node: OnnxNode) -> Tensor:
    x, w = (
        folding.matmul_operand(node.operand(index), node.operand(index).ndim > 1 and node.get(key))
        for index, key in enumerate(("transA", "transB"))
    )
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    added = _scaled(b, node.operand(2), beta) if node.has_input(2) and beta else None
    w = _scaled(b, w, alpha)
    is_bias = isinstance(added, Const) and added.shape in (w.shape[1:], (1, w.shape[1]))
    if is_bias and isinstance(added, Const) and isinstance(x, Tensor) and isinstance(w, Const):
        return ops.dense(b, x, w, added)
    y = ops.matmul(b, x, w)
    return ops.arithmetic(b, "add", y, added) if added else y


def _scaled(b: Builder, x: Operand, factor: float) -> Operand:
    if isinstance(x, Tensor):
        return ops.rescale(b, x, factor)
    return x if factor == 1 else x.viewed(x.array * factor, lambda array: array / factor)


class _Term(NamedTuple):
    """An operand of an Einsum, with a letter for each of its axes."""

    x: Operand
    letters: str

    @property
    def batch(self) -> str:
        """The letter of the batch, if it has one."""
        axis = self.x.batch_axis if isinstance(self.x, Tensor) else -1
        return self.letters[axis] if axis >= 0 else ""

    def sizes(self, letters: Iterable[str]) -> list[int]:
        return [self.x.shape[self.letters.index(n)] if n in self.letters else 1 for n in letters]

    def ordered(self, letters: Iterable[str]) -> Operand:
        return self.x.transpose(*(self.letters.index(n) for n in letters if n in self.letters))


def _einsum(b: Builder, node: OnnxNode) -> Operand:
    """Multiply the operands in turn, and sum over each letter as soon as nothing else needs it."""
    terms, result = _parse_equation(node.get("equation"), node.operands)
    y, *others = sorted(terms, key=lambda term: isinstance(term.x, Const))
    while others:
        other, *others = others
        y = _contracted(b, y, other, result + "".join(term.letters for term in others))
    return _summed(b, y, result).ordered(result)


def _parse_equation(equation: str, operands: Sequence[Operand]) -> tuple[list[_Term], str]:
    """Return the terms and the result's letters. Digits stand for the axes of an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, unnamed = [], ""
    for x, text in zip(operands, left.split(","), strict=True):
        digits = string.digits[: x.ndim - len(text.replace("...", ""))][::-1]
        terms.append(term := _Term(x, text.replace("...", digits)))
        unnamed = max(unnamed, digits, key=len)
        if len(set(term.letters)) < len(term.letters):
            raise UnsupportedError(f"the diagonal {text!r}")
    if not arrow:
        result = "..." + "".join(sorted(n for n in left if n.isalpha() and left.count(n) == 1))
    return terms, result.replace("...", unnamed)


def _summed(b: Builder, term: _Term, kept: str) -> _Term:
    if not (axes := [axis for axis, letter in enumerate(term.letters) if letter not in kept]):
        return term
    if isinstance(term.x, Const):
        raise UnsupportedError("a sum over a weight")
    letters = "".join(letter for letter in term.letters if letter in kept)
    return _Term(ops.reduce(b, term.x, "sum", axes, False), letters)


def _contracted(b: Builder, x: _Term, y: _Term, kept: str) -> _Term:
    """Compute the product of two terms as one of two stacks of matrices."""
    if x.batch not in kept or y.batch not in ("", x.batch):
        raise AcrossSamplesError
    x, y = _summed(b, x, kept + y.letters), _summed(b, y, kept + x.letters)
    stack = [*x.batch, *(n for n in x.letters if n in y.letters and n in kept and n != x.batch)]
    inner = [n for n in x.letters if n not in kept]
    rows, columns = ([n for n in each.letters if n not in (*stack, *inner)] for each in (x, y))

    def matrices(term: _Term, down: list[str], across: list[str]) -> Operand:
        shape = [*term.sizes(stack), math.prod(term.sizes(down)), math.prod(term.sizes(across))]
        return folding.reshape(b, term.ordered([*stack, *down, *across]), shape)

    left, right = matrices(x, rows, inner), matrices(y, inner, columns)
    product = ops.matmul(b, left, folding.matmul_operand(right, False))
    shape = [*product.shape[:-2], *x.sizes(rows), *y.sizes(columns)]
    return _Term(ops.reshape(b, product, shape), "".join([*stack, *rows, *columns]))


OPERATORS: dict[str, Converter[OnnxNode]] = {
    "Gemm": _gemm,
    "MatMul": lambda b, node: ops.matmul(b, node.operand(0), node.operand(1)),
    "Einsum": _einsum,
}
