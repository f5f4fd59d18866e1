"""The decoders of sounds, pictures and tables as graphs, which take what a sensor gives."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nntrain.backends.c.library import Kernel, writes
from nntrain.backends.c.nest import Operand
from nntrain.backends.c.tree import Call
from nntrain.data.audio import LOG_OFFSET, AudioDecoder
from nntrain.data.decoder import Decoder, is_channels_first
from nntrain.data.images import ImageDecoder
from nntrain.data.ports import Port, as_sample_shape
from nntrain.data.tables.features import Column
from nntrain.data.tables.layout import Layout
from nntrain.errors import FormatError
from nntrain.graph import BATCH, Op, Spec, Value, constant
from nntrain.interop.c.parameters import Inputs, Parameter
from nntrain.interop.c.unit import Unit
from nntrain.ops.indexing import select
from nntrain.ops.routing import concat


def raw_inputs(unit: Unit, decoder: Decoder | None, ports: Sequence[Port]) -> Inputs:
    """The one parameter of `--raw`. The macros that describe it go into the header."""
    match decoder:
        case AudioDecoder():
            unit.define("sample rate", decoder.sample_rate)
            parameter = Parameter("input", Spec.of((BATCH, decoder.length), np.uint16), "int16_t")
            decode = partial(_log_mel, decoder, ports[0])
        case ImageDecoder():
            channels, height, width = as_sample_shape(ports[0].shape)
            for title, size in (("height", height), ("width", width), ("channels", channels)):
                unit.define(title, size)
            spec = Spec.of((BATCH, height, width, channels), np.uint8)
            parameter, decode = (
                Parameter("input", spec, "uint8_t"),
                partial(_planes, decoder, ports[0]),
            )
        case Layout():
            shape = (BATCH, decoder.window or 1, _describe_columns(unit, decoder))
            parameter, decode = (
                Parameter("input", Spec.of(shape, np.float32)),
                partial(_features, decoder, ports),
            )
        case _:
            raise FormatError(
                "--raw is for a model that was trained on sounds, pictures or a table, "
                "and this one takes plain numbers; leave it out"
            )
    unit.define("input size", parameter.spec.size)
    return Inputs([parameter], decode)


def _planes(decoder: ImageDecoder, port: Port, pixels: Value) -> list[Value]:
    planes = pixels.transpose(0, 3, 1, 2)
    planes = planes.flip(1) if decoder.bgr else planes
    return [planes.astype(np.float32).reshape(BATCH, *port.shape)]


# Sound


@dataclass(frozen=True)
class MelPower(Op):
    """The power in each frame and band of 16-bit sound. Its second result is the FFT's scratch."""

    fft_size: int

    def results(
        self, sound: Spec, starts: Spec, window: Spec, turns: Spec, *mel: Spec
    ) -> tuple[Spec, Spec]:
        shapes = (BATCH, starts.size, mel[0].size - 1), (BATCH, 2 * self.fft_size)
        return Spec.of(shapes[0], np.float32), Spec.of(shapes[1], np.float32)


@writes(MelPower)
def _mel_power(k: Kernel, op: MelPower, sound: Operand, starts: Operand, *others: Operand) -> None:
    window, turns, *filters, power, scratch = others
    _, frames, bands = power.spec.shape
    for wave, out in k.each((BATCH,), sound, power):
        for frame in k.code.loop(0, frames):
            framed = wave, sound.spec.size, starts.start + frame, window.start, window.spec.size
            k.code.add(Call("take_frame", [*framed, scratch.start, op.fft_size]))
            k.code.add(Call("fft", [scratch.start, op.fft_size, turns.start]))
            tables = (each.start for each in filters)
            k.code.add(Call("mel_bands", [scratch.start, *tables, bands, out + frame * bands]))


def _log_mel(decoder: AudioDecoder, port: Port, sound: Value) -> list[Value]:
    size, filters = decoder.fft_size, decoder.mel_filters
    turns = np.exp(-2j * np.pi * np.arange(size // 2) / size).view(np.float64)
    power = MelPower(size)(
        sound,
        constant(decoder.frame_starts, np.int32),
        constant(decoder.window / 2**15, np.float32),
        constant(turns, np.float32),
        constant(filters.indptr, np.int32),
        constant(filters.indices, np.int32),
        constant(filters.data, np.float32),
    )
    features = (power + LOG_OFFSET).map(np.log)
    transposed = is_channels_first(port, decoder.frames, decoder.mels, "sounds")
    return [_shaped(features, port, transposed)]


def _shaped(rows: Value, port: Port, transposed: bool) -> Value:
    return (rows.swapaxes(1, 2) if transposed else rows).reshape(BATCH, *port.shape)


# Tables


def _columns(layout: Layout) -> dict[str, Column]:
    return {column.name: column for columns in layout.inputs for column in columns}


def _describe_columns(unit: Unit, layout: Layout) -> int:
    """Write the enums of the columns and their categories, and return the length of a row."""
    columns = _columns(layout)
    enums = [[unit.macro(f"column {name}") for name in columns]]
    unit.define("columns", len(columns))
    unit.define("rows", layout.window or 1)
    for name, column in columns.items():
        if column.kind not in ("number", "category"):
            raise FormatError(
                f"--raw takes numbers and categories, but the column {name!r} holds {column.kind}; "
                "leave --raw out, or train without that column"
            )
        enums += [[unit.macro(f"{name} {value}") for value in column.values]]
    unit.macros += ["\nenum {\n    " + ",\n    ".join(names) + "\n};" for names in enums if names]
    return len(columns)


def _features(layout: Layout, ports: Sequence[Port], cells: Value) -> list[Value]:
    columns = _columns(layout)
    fills = constant([column.fill for column in columns.values()], np.float32)
    missing = cells.map(np.isnan)
    cells, inputs = select(missing, fills, cells), []
    for own, port in zip(layout.inputs, ports):
        placed = [(list(columns).index(column.name), column) for column in own]
        parts = []
        # Numbers that stand side by side are one part.
        for _, run in itertools.groupby(
            enumerate(placed), lambda x: x[1][0] - x[0] if x[1][1].form == "value" else x[1][1]
        ):
            (_, (start, column)), *rest = run
            source = missing.astype(np.float32) if column.form == "missing" else cells
            parts.append(_encoded(column, source.slice(2, start, start + 1 + len(rest))))
        inputs.append(_shaped(concat(parts, 2), port, layout.is_transposed(own, port)))
    return inputs


def _encoded(column: Column, x: Value) -> Value:
    if column.kind == "number":
        return x
    if column.form == "index":
        return select((x >= 0) * (x < len(column.values)), x + 1, x.full(0))
    return x.map(np.equal, np.arange(column.width)).astype(np.float32)
