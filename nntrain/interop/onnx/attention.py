"""ONNX's Attention, as matrix products, masks and a softmax."""

import numpy as np

from nntrain.interop.importing import Builder, Const, Operand, Tensor, folding, ops
from nntrain.interop.importing.errors import UnsupportedError
from nntrain.interop.onnx.elementwise import LOWEST, number
from nntrain.interop.onnx.node import OnnxNode


def attention(b: Builder, node: OnnxNode) -> list[Operand]:
    """Return the result, the keys and the values with their past, and the scores."""
    if node.has_input(6):
        raise UnsupportedError("the input nonpad_kv_seqlen")
    query = _heads(b, node.x, node.get("q_num_heads"))
    new = [_heads(b, node.operand(index), node.get("kv_num_heads")) for index in (1, 2)]
    present = [
        folding.concat(b, [node.operand(index), x], 2) if node.has_input(index) else x
        for index, x in enumerate(new, 4)
    ]
    key, value = (_for_each_head(b, x, query.shape[1]) for x in present)
    product = ops.matmul(b, query, key.transpose(0, 1, 3, 2))
    scores = raw = ops.rescale(b, product, node.get("scale", query.shape[-1] ** -0.5))
    if cap := node.get("softcap"):
        scores = ops.rescale(b, ops.activation(b, ops.rescale(b, raw, 1 / cap), "tanh"), cap)
    weights = _masked_softmax(b, node, scores, past=key.shape[2] - new[0].shape[2])
    y = ops.matmul(b, weights, value)
    if node.x.ndim == 3:
        y = ops.reshape(b, y.transpose(0, 2, 1, 3), (*node.x.shape[:2], -1))
    shown = {0: [raw], 1: [scores], 3: [weights]}.get(node.get("qk_matmul_output_mode", 0), [])
    return [y, *present, *shown]


def _heads(b: Builder, x: Operand, count: int) -> Operand:
    """Return (batch, heads, steps, size)."""
    if x.ndim == 4:
        return x
    return folding.reshape(b, x, (*x.shape[:2], count, -1)).transpose(0, 2, 1, 3)


def _for_each_head(b: Builder, x: Operand, heads: int) -> Operand:
    """Repeat the keys or the values that a group of query heads shares."""
    if x.shape[1] in (1, heads):
        return x
    return folding.gather(b, x, Const(np.arange(heads) // (heads // x.shape[1])), 1)


def _masked_softmax(b: Builder, node: OnnxNode, scores: Tensor, past: int) -> Tensor:
    """A query that may see no key gets weights of 0. Minus infinity would make them NaN."""
    visible: list[Operand] = list(_window(node, scores.shape[2], scores.shape[3], past))
    if node.has_input(3):
        if (mask := node.operand(3)).shape[-1] != scores.shape[-1]:
            raise UnsupportedError("a mask that is shorter than the keys")
        if node.dtypes[3].kind == "b":
            visible.append(mask)
        else:
            visible.append(
                Const(mask.array >= LOWEST)
                if isinstance(mask, Const)
                else ops.compare(b, "greater_equal", mask, number(LOWEST))
            )
            # However low a visible key's score is, it must stay above that of a hidden one.
            scores = ops.clip(b, ops.arithmetic(b, "add", scores, mask), LOWEST / 4, None)
    for each in visible:
        scores = ops.where(b, each, scores, number(LOWEST))
    weights = ops.softmax(b, scores, -1)
    for each in visible:
        weights = ops.arithmetic(b, "multiply", weights, each)
    return weights


def _window(node: OnnxNode, queries: int, keys: int, past: int) -> list[Const]:
    """Return which keys each query may see by its position, unless it may see all."""
    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    if node.get("is_causal"):
        right = 0
    if max(left, right) < 0:
        return []
    folding.checked_shape([queries, keys], ())
    ahead = np.arange(keys) - np.arange(past, past + queries)[:, None]
    return [Const(((ahead <= right) | (right < 0)) & ((-ahead <= left) | (left < 0)))]
