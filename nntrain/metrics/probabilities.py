"""From logits to probabilities, and from probabilities to classes. The last axis has the units."""

import numpy as np

from nntrain.graph import Array

THRESHOLD = 0.5
"""A unit that answers yes or no says yes from this probability on."""


def is_positive(probabilities: Array) -> Array:
    return probabilities >= THRESHOLD


def class_of(probabilities: Array) -> Array:
    """Return the most probable class. A single unit gives the probability of class 1."""
    if probabilities.shape[-1] == 1:
        return is_positive(probabilities[..., 0]).astype(int)
    return probabilities.argmax(-1)


def sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits.astype(np.float64) / 2)) / 2


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)
