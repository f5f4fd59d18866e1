"""The workloads in JAX: channels last, and the whole step in one `jit` that donates its buffers."""

import math
import time
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import relu
from workloads import CLASSES, VOCABULARY, WORKLOADS, read_records


class Layers:
    """Layers take their weights in the order of their calls. Without weights, they make them."""

    def __init__(self, weights=None):
        self.weights, self.statistics = [], []
        self._given, self._rng = weights and iter(weights), np.random.default_rng(0)

    def weight(self, *shape, fill=None):
        if self._given:
            return next(self._given)
        bound = math.prod(shape[:-1]) ** -0.5
        values = self._rng.uniform(-bound, bound, shape) if fill is None else np.full(shape, fill)
        self.weights.append(values.astype(np.float32))
        return self.weights[-1]

    def biased(self, x):
        return x + self.weight(x.shape[-1], fill=0)

    def dense(self, x, units):
        return self.biased(x @ self.weight(x.shape[-1], units))

    def head(self, x, *hidden):
        x = x.reshape(len(x), -1)
        for units in hidden:
            x = relu(self.dense(x, units))
        return self.dense(x, CLASSES)

    def conv(self, x, filters, size, stride=1):
        kernel, padding = self.weight(size, size, x.shape[-1], filters), [(size // 2,) * 2] * 2
        layouts = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layouts)

    def depthwise(self, x, stride):
        """As shifted products, since XLA's grouped convolution is very slow on a CPU."""
        _, height, width, channels = x.shape
        kernel, padded = self.weight(3, 3, channels), jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        return sum(
            padded[:, i : i + height : stride, j : j + width : stride] * kernel[i, j]
            for i, j in np.ndindex(3, 3)
        )

    def norm(self, x, axes):
        mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
        if 0 in axes:
            self.statistics += [mean, variance]
        scale = self.weight(x.shape[-1], fill=1) * lax.rsqrt(variance + 1e-5)
        return self.biased((x - mean) * scale)

    def batch_norm(self, x):
        return self.norm(x, (0, 1, 2))

    def conv_bn(self, x, filters, size, stride=1):
        return self.batch_norm(self.conv(x, filters, size, stride))

    def lstm(self, x, units):
        recurrent = self.weight(units, 4 * units)

        def step(state, gates):
            i, f, g, o = jnp.split(gates + state[0] @ recurrent, 4, -1)
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

        zeros = jnp.zeros((len(x), units))
        return lax.scan(step, (zeros, zeros), self.dense(x.swapaxes(0, 1), 4 * units))[0][0]

    def encoder(self, x, heads, hidden):
        width = x.shape[-1]
        q, k, v = (self.dense(x, width).reshape(*x.shape[:2], heads, -1) for _ in "qkv")
        attended = jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
        x = self.norm(x + self.dense(attended, width), (2,))
        return self.norm(x + self.dense(relu(self.dense(x, hidden)), width), (2,))


def logits(name, net, x):
    match name:
        case "mlp_small":
            return net.head(x, 128)
        case "mlp_wide":
            return net.head(x, 512, 512)
        case "convnet":
            for filters in (32, 64):
                x = relu(net.biased(net.conv(x, filters, 3)))
                # This is quicker than `reduce_window`, whose gradient is slow on a CPU.
                x = x.reshape(len(x), x.shape[1] // 2, 2, -1, 2, filters).max((2, 4))
            return net.head(x, 128)
        case "resnet18":
            x = relu(net.conv_bn(x, 64, 3))
            for filters in (64, 64, 128, 128, 256, 256, 512, 512):
                stride = 1 if filters == x.shape[-1] else 2
                main = net.conv_bn(relu(net.conv_bn(x, filters, 3, stride)), filters, 3)
                x = relu(main + (x if stride == 1 else net.conv_bn(x, filters, 1, 2)))
            return net.head(x.mean((1, 2)))
        case "lstm":
            return net.head(net.lstm(x, 256))
        case "transformer":
            return net.head(net.encoder(net.encoder(net.dense(x, 128), 4, 512), 4, 512))
        case "mobile":
            x = relu(net.conv_bn(x, 32, 3, 2))
            for filters, stride in zip([64, 128, 128, 256, 256], [1, 2, 1, 2, 1]):
                x = relu(net.conv_bn(relu(net.batch_norm(net.depthwise(x, stride))), filters, 1))
            return net.head(x.mean((1, 2)))
        case "embedding":
            return net.head(jnp.asarray(net.weight(VOCABULARY, 64))[x.astype(int)], 128)
    raise SystemExit(f"no workload {name}")


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def adam_step(name, state, inputs, labels, rows):
    weights, firsts, seconds, moving, step = state

    def loss(weights):
        net = Layers(weights)
        scores = jax.nn.log_softmax(logits(name, net, inputs[rows]))
        return -jnp.take_along_axis(scores, labels[rows, None], 1).mean(), net.statistics

    (gradients, statistics), step = jax.grad(loss, has_aux=True)(weights), step + 1
    rate = 1e-3 * jnp.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    firsts = [0.9 * m + 0.1 * g for m, g in zip(firsts, gradients)]
    seconds = [0.999 * v + 0.001 * g * g for v, g in zip(seconds, gradients)]
    weights = [w - rate * m / (jnp.sqrt(v) + 1e-8) for w, m, v in zip(weights, firsts, seconds)]
    moving = [0.9 * old + 0.1 * new for old, new in zip(moving, statistics)]
    return weights, firsts, seconds, moving, step


def epochs(name: str, path: str) -> Iterator[float]:
    """Train on a file of records, and yield the seconds that each epoch took."""
    shape, batch, steps = WORKLOADS[name]
    x, y = read_records(path, WORKLOADS[name])
    inputs, labels = jnp.asarray(np.moveaxis(x, 1, -1) if len(shape) == 3 else x), jnp.asarray(y)
    net, rng = Layers(), np.random.default_rng(0)
    jax.eval_shape(partial(logits, name, net), inputs[:batch])
    parts = net.weights, net.weights, net.statistics
    zeros = ([np.zeros(each.shape, np.float32) for each in part] for part in parts)
    state = jax.device_put((net.weights, *zeros, np.float32(0)))
    while True:
        start = time.perf_counter()
        for rows in rng.permutation(len(x)).astype(np.int32).reshape(steps, batch):
            state = adam_step(name, state, inputs, labels, rows)
        jax.block_until_ready(state)
        yield time.perf_counter() - start
