"""Stand-alone source, built strictly and run: here, under qemu, and on an emulated Cortex-M4."""

import functools
import io
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from layer_samples import DOMAINS
from scipy.io import wavfile

import nntrain
from nntrain.api.model import learner_of
from nntrain.interop.c.export import STACK_BYTES
from nntrain.layers import Loss
from nntrain.layers import layers as registry

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
SANITIZED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
ZIG = [sys.executable, "-m", "ziglang", "cc", "-O2", "-g0"]
M4 = [*ZIG, "-target", "thumb-freestanding-eabihf", "-mcpu=cortex_m4+vfp4d16sp"]
COMMANDS = {
    "gcc": (["gcc", "-O1", *SANITIZED], []),
    "clang": (["clang", *SANITIZED], []),
    "optimized": (["gcc", "-O3"], []),
    "quick": (["gcc"], []),
    "aarch64": ([*ZIG, "-target", "aarch64-linux-musl"], ["qemu-aarch64"]),
}
"""For each way to run but `m4`: what compiles a program, and what starts it."""

MAIN = """
#include <stdio.h>
int main(void) {
    static uint64_t in[1 << 20], out[1 << 20];
    if (!fread(in, 1, sizeof in, stdin)) return 1;
    fwrite(out, 1, drive((const char *)in, (char *)out), stdout);
    return 0;
}
"""
STRING_H = """#include <stddef.h>
void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);
"""
"""Zig has the functions for a bare target, but not the header."""


def check(command, **options):
    result = subprocess.run(command, capture_output=True, **options)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]
    return result.stdout


def macros(source):
    header = Path(source).with_suffix(".h").read_text()
    return {name: int(n) for name, n in re.findall(r"#define \w+?_(\w+) (\d+)", header)}


class Calls:
    """A sequence of calls to the model in `m.c`, which `run` makes from C."""

    def __init__(self, report):
        self.input, self.lines, self.results, self.written = b"\0" * 8, [], [], 0
        self.lines.append(f"if (sizeof model != {report.ram}) return 0;")

    def _given(self, array):
        content, start = np.ascontiguousarray(array).tobytes(), len(self.input)
        self.input += content + b"\0" * (-len(content) % 8)
        return f"(const void *)(in + {start})"

    def _room(self, dtype, count):
        self.results.append((dtype, count, start := self.written))
        self.written += -(-np.dtype(dtype).itemsize * count // 8) * 8
        return f"(out + {start})"

    def predict(self, inputs, sizes, dtype="f4"):
        rooms = [f"(void *){self._room(dtype, size)}" for size in sizes]
        self.lines.append(f"m_predict(&model, {', '.join([*map(self._given, inputs), *rooms])});")

    def train(self, arrays, count):
        self.number(f"m_train(&model, {', '.join(map(self._given, arrays))}, {count})")

    def number(self, call):
        self.lines.append(f"*(float *)(void *){self._room('f4', 1)} = (float){call};")

    def save(self):
        self.lines.append(f"m_save(&model, {self._room('u1', macros('m.c')['STATE_BYTES'])});")

    def load(self, state):
        self.number(f"m_load(&model, {self._given(np.frombuffer(state, 'u1'))}, {len(state)})")

    def run(self, way):
        """An array for each result. The struct starts full of NaN, and so does the arena after."""
        text = "\n".join([
            '#include "m.h"',
            "static m_model model;",
            "size_t drive(const char *in, char *out) {",
            "memset(&model, 0xff, sizeof model);",
            "m_init(&model);",
            "memset(&model.arena, 0xff, sizeof model.arena);",
            *self.lines,
            f"return (void)in, {self.written};\n}}",
        ])  # fmt: skip
        Path("driver.c").write_text(text + ("\n" if way == "m4" else MAIN))
        if way == "m4":
            chip = CortexM4("m.c", "driver.c")
            out = chip.place(bytes(self.written))
            run = chip.call("drive", chip.place(self.input), out)
            assert run.stack < STACK_BYTES, run.stack
            output = chip.read(out, run.result)
        else:
            compiler, starter = COMMANDS[way]
            check([*compiler, *STRICT, "m.c", "driver.c", "-o", "driver"])
            output = check([*starter, "./driver"], input=self.input)
        assert len(output) == self.written, "the struct's size is not the reported one"
        return [np.frombuffer(output, *result) for result in self.results]


class Run(NamedTuple):
    result: int
    instructions: int
    stack: int


class CortexM4:
    """Some C files, linked for a bare Cortex-M4 with its FPU, and loaded into unicorn."""

    DATA, STACK, SIZE = 0x20000000, 0x21000000, 1 << 24

    def __init__(self, *sources):
        import unicorn
        from elftools.elf.elffile import ELFFile
        from unicorn import arm_const

        Path("bare").mkdir(exist_ok=True)
        Path("bare/string.h").write_text(STRING_H)
        # Hosted, as firmware is: a freestanding compiler may not turn memcpy into a load.
        flags = ["-Ibare", "-fbuiltin", "-fno-stack-protector", "-Wl,-e,m_init"]
        flags += [
            f"-Wl,-u,{name}" for name in ("drive", "m_predict", "m_train", "m_save", "m_load")
        ]
        check([*M4, *STRICT, *flags, *sources, "-o", "firmware"])
        elf = ELFFile(io.BytesIO(Path("firmware").read_bytes()))
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        for start in (0, self.DATA):
            self.cpu.mem_map(start, self.SIZE)
        for segment in elf.iter_segments("PT_LOAD"):
            self.cpu.mem_write(segment["p_vaddr"], segment.data())
        sizes = [(x["sh_flags"] & 3, x["sh_size"]) for x in elf.iter_sections()]
        self.flash, self.static_data = (sum(n for kind, n in sizes if kind == k) for k in (2, 3))
        """The bytes of the sections that are loaded and constant, or loaded and writable."""
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        self.symbols, self.free = {x.name: x["st_value"] for x in symbols}, self.DATA
        assert not {"fmaf", "sqrtf", "expf", "exp", "pow"} & {*self.symbols}, "it needs libm"

    def place(self, content):
        address, self.free = self.free, self.free + len(content) + -len(content) % 8
        self.cpu.mem_write(address, bytes(content))
        return address

    def read(self, address, size):
        return bytes(self.cpu.mem_read(address, size))

    def call(self, name, *arguments, counted=False):
        import unicorn
        from unicorn import arm_const as arm

        cpu, paint, total = self.cpu, b"\xa5" * (1 << 16), 0

        @functools.cache
        def length(address, size):
            """A Thumb instruction has two halves if its first starts with 11101, 11110 or 11111."""
            halves = iter(np.frombuffer(self.read(address, size), "<u2").tolist())
            return sum(1 for half in halves if half < 0xE800 or next(halves) >= 0)

        def count(_, address, size, __):
            nonlocal total
            total += length(address, size)

        cpu.mem_write(self.STACK - len(paint), paint)
        for register, value in zip(range(arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R4), arguments):
            cpu.reg_write(register, value)
        cpu.reg_write(arm.UC_ARM_REG_SP, self.STACK)
        cpu.reg_write(arm.UC_ARM_REG_LR, 0x101)
        hook = counted and cpu.hook_add(unicorn.UC_HOOK_BLOCK, count)
        cpu.ctl_flush_tb()
        cpu.emu_start(self.symbols[name] | 1, 0x100)
        if hook:
            cpu.hook_del(hook)
        used = self.read(self.STACK - len(paint), len(paint)).lstrip(paint[:1])
        return Run(cpu.reg_read(arm.UC_ARM_REG_R0), total, len(used))


def close(actual, expected, tolerance=2e-4):
    expected = np.ravel(expected)
    scale = tolerance * max(np.abs(expected).max(), 1e-2)
    np.testing.assert_allclose(np.ravel(actual), expected, rtol=0, atol=scale)


def compare(make_model, inputs, labels, ways, raw=None, steps=20):
    """Hold the C form against `Model.predict`, and against so many of a session's steps.

    `inputs` and `labels` have an array for each port. `raw` is what C takes for the inputs, if it
    decodes them; then `inputs` may be whatever `predict` takes. `ways` names those to run it in.
    """
    model = make_model()
    batch, sizes = model.inputs[0].shape[0], [np.prod(y.shape[1:]) for y in model.outputs]
    given = [x.astype("f4") for x in inputs] if raw is None else [raw]
    count, labels = len(given[0]), [y.astype("f4") for y in labels]
    report = nntrain.export_c(model, "m.c", train=bool(labels), raw=raw is not None)
    calls, session, expected = Calls(report), nntrain.Session(model, train_mode=True), []

    def of(arrays, rows):
        parts = [x[rows] if isinstance(x, np.ndarray) else [x[n] for n in rows] for x in arrays]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def predict(row):
        calls.predict([x[row] for x in given], sizes)
        outputs = model.predict(of(inputs, [row]))
        expected.extend(outputs if isinstance(outputs, tuple) else [outputs])

    predict(0)
    for step in range(steps if labels else 0):
        rows = [(step * batch + n) % count for n in range(batch if step % 4 else 1 + step % batch)]
        calls.train([x[rows] for x in (*given, *labels)], len(rows))
        expected.append(session.step(of(inputs, rows), of(labels, rows)))
    predict(count - 1)
    if labels:
        calls.save()
    for way in ways.split():
        results = calls.run(way)
        for actual, wanted in zip(results, expected):
            close(actual, wanted)
        if labels:
            (home := make_model()).load(results[-1].tobytes())
            for name, array in model.weights().items():
                close(home.weights()[name], array)
    return report


def model_of(layers, model="", optimizer="type=sgd | learning_rate=0.02", scheduler=None):
    """A compiled model of property strings, with a batch of 3."""
    parts = {"Model": f"batch_size=3 | {model}", "Optimizer": optimizer}
    parts |= {"LearningRateScheduler": scheduler} if scheduler else {}
    text = "".join(f"[{name}]\n{keys}\n" for name, keys in (parts | layers).items())
    with warnings.catch_warnings(action="ignore", category=nntrain.Notice):
        (result := nntrain.Model(text.replace(" | ", "\n").encode())).compile()
    return result


def random_samples(model, count=12):
    rng, signature = np.random.default_rng(0), learner_of(model).network.signature
    inputs = [rng.standard_normal((count, *port.shape)) for port in signature.inputs]
    labels = [rng.dirichlet(np.ones(x.shape[-1]), (count, *x.shape[:-1])) for x in signature.labels]
    return inputs, labels


def check_layer(kind, properties, shapes, ways):
    """A trained factor before each input makes the layer's gradient count."""
    layers, domains = {}, DOMAINS.get(kind, {})
    for n, shape in enumerate(shapes):
        layers[f"x{n}"] = f"type=input | shape={shape}"
        if n not in domains:
            layers[f"w{n}"] = "type=weight | shape=scalar | weight_initializer=ones"
            layers[f"y{n}"] = f"type=multiply | input_layers=x{n},w{n}"
    reads = ",".join(f"{'x' if n in domains else 'y'}{n}" for n in range(len(shapes)))
    layers["it"] = f"type={kind} | {properties}" + f" | input_layers={reads}" * bool(shapes)
    if not shapes:
        layers |= {"x0": "type=input | shape=1", "sum": "type=add | input_layers=x0,it"}
    is_loss = issubclass(registry[kind], Loss) or kind == "centroid_knn"
    order = ",".join(name for name in layers if name[0] == "x")
    settings = f"input_layers={order}" + " | loss=mse" * (not is_loss)
    make = functools.partial(model_of, layers, settings, "type=sgd | learning_rate=0.002")
    inputs, labels = random_samples(make())
    if kind == "tan":  # Near a pole, training magnifies each rounding error.
        inputs = [np.tanh(x) for x in inputs]
    compare(make, [domains.get(n, lambda x: x)(x) for n, x in enumerate(inputs)], labels, ways)


SOFTMAX = "type=fully_connected | unit=3 | activation=softmax"
NETWORKS = {
    "dense": {
        "in": "type=input | input_shape=1:1:12",
        "hidden": "type=fully_connected | unit=9 | activation=gelu",
        "drop": "type=dropout | dropout_rate=0.2",
        "out": SOFTMAX,
    },
    "convolutional": {
        "in": "type=input | input_shape=2:9:8",
        "conv": "type=conv2d | filters=5 | kernel_size=3 | padding=same | disable_bias=true",
        "norm": "type=batch_normalization | activation=relu",
        "pool": "type=pooling2d | pooling=max | pool_size=2 | stride=2 | flatten=true",
        "out": SOFTMAX,
    },
    "recurrent": {
        "in": "type=input | input_shape=1:6:3",
        "lstm": "type=lstm | unit=5 | return_sequences=true",
        "gru": "type=gru | unit=4",
        "out": SOFTMAX,
    },
}


def check_network(name, ways, optimizer="type=adam | learning_rate=0.003", scheduler=None):
    settings = "loss=cross | clip_grad_by_norm=0.5"
    make = functools.partial(model_of, NETWORKS[name], settings, optimizer, scheduler)
    compare(make, *random_samples(make()), ways)


def check_sound(ways, rate=16000):
    """Tones in noise, from WAV files here and from their 16-bit values in C."""
    rng, paths, sounds, time = np.random.default_rng(0), [], [], np.arange(rate // 5) / rate
    for n in range(9):
        wave = 9000 * np.sin(2000 * (n % 3 + 1) * time) + rng.normal(0, 10 + 90 * n, len(time))
        sounds.append(wave.astype(np.int16))
        paths.append(Path(f"sounds/tone {n % 3}/{n}.wav"))
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(paths[-1], rate, sounds[-1])
    layers = {
        "train_set": f"type=audio | path=sounds | duration=0.2 | mels=12 | sample_rate={rate}"
        " | standardize=true",
        "in": "type=input | input_shape=auto",
        "conv": "type=conv2d | filters=4 | kernel_size=3 | stride=2 | flatten=true",
        "out": SOFTMAX,
    }
    make = functools.partial(model_of, layers, "loss=cross")
    compare(make, [paths], [np.eye(3)[np.arange(9) % 3]], ways, raw=np.stack(sounds))
