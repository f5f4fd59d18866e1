"""Models for a table: dense layers for rows, convolutions for logs, word vectors for texts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nntrain.data.dataset import prepare
from nntrain.data.ports import Port, Signature, format_list
from nntrain.data.starter import anomalies, forecasts, pretrained, rows
from nntrain.data.starter.columns import IN_ROW, LABEL_NAMES, USABLE, Sample, Use
from nntrain.data.starter.draft import ROLES, Commented, Draft, unsized_signature
from nntrain.data.tables.cells import find_column, kind_of, name_key, present_cells
from nntrain.data.tables.layout import Layout
from nntrain.data.tables.paths import Tables
from nntrain.data.tables.reader import TableReader
from nntrain.data.tables.source import FileSource, TableSource
from nntrain.data.tables.table import FILE, FOLDER
from nntrain.data.tables.tags import holds_tags
from nntrain.data.tables.text import RESERVED
from nntrain.errors import DataError, note

_MIN_ROWS_TO_SPLIT = 10


def propose(
    draft: Draft, stated: Sequence[str], keys: Mapping[str, str], classes: bool | None = None
) -> None:
    draft.data = {key: keys.get(key) for key in ("window", "horizon", "group")}
    draft.shared = {key: value for key, value in keys.items() if key not in draft.data}
    source = draft.dataset().source
    assert isinstance(source, TableSource)
    files = source.tables() if isinstance(source, FileSource) else source.in_memory(draft.frame)
    wanted = [*stated, *filter(None, [source.group])]
    readers = list(files.readers(wanted or ["label"], limit=20))
    if not readers[0].has_header:
        draft.shared["header"] = Commented(False, "the first row is a sample; columns count from 1")
    sample = Sample(readers)
    columns = sample.cells
    _check_size(columns, readers[0], windowed=bool(source.window))
    if draft.goal.anomaly:
        labels = anomalies.choose_label(draft, readers[0], files, sample, stated)
    else:
        labels = _choose_labels(readers[0], files, sample, stated, forecast=bool(source.horizon))
    label = next(iter(labels), None)
    if len(labels) == 1 and not source.horizon:
        _look_for_tags(draft, labels[0], columns[labels[0]])
    steps = source.horizon.last - source.horizon.first + 1
    if classes is None:
        classes = label is None or (len(labels) == 1 and sample.holds_classes(label))
    classes |= draft.goal.similarity or draft.goal.multi_label
    classes &= not (steps > 1 or draft.goal.quantiles)
    folders = not label and any(files.class_names(FOLDER))
    window = source.window or (_usual_window(sample.lengths) if folders else None)
    # In a forecast, the label's past values are an input too.
    reserved = set(() if source.horizon else labels)
    reserved |= {readers[0].resolve(source.group)} if source.group else set()
    reserved |= set(readers[0].unnamed)
    uses = sample.uses([name for name in columns if name not in reserved], labels, log=bool(window))
    if draft.backbone:
        if window:
            raise DataError("a backbone reads texts or pictures, and not the windows of a log")
        uses = {pretrained.text_column(draft, uses, columns): "text"}
    if source.horizon:
        draft.data["time"] = _time_column(sample, uses)
    if not (window or draft.small or "text" in uses.values()) and set(IN_ROW) & set(uses.values()):
        uses |= sample.further_uses(uses)
    texts = _choose_columns(draft, readers[0], labels, uses, window)
    if draft.goal.anomaly:
        anomalies.propose_table(draft, window)
        return
    sample.warn_of_pitfalls(uses, labels)
    if label and not window and len(columns[label]) < _MIN_ROWS_TO_SPLIT:
        draft.validation_share = None
    elif draft.goal.multi_label:
        draft.metrics = Commented(
            "f1, auc", "means over the tags; accuracy wants all of them right"
        )
    elif label and classes and 2 * len(set(columns[label])) > max(len(columns[label]), 40):
        raise DataError(
            f"the column {label!r} differs in most rows, so it holds no classes to learn; "
            "name the label with --label"
        )
    noun = "class" if classes else "value" + "s" * (len(labels) > 1)
    what = f"the {noun} {format_list(list(map(repr, labels)))}" if labels else "the class"
    draft.title = f"Predicts {what} from {format_list([n for n in uses if uses[n] in USABLE], 3)}"
    if not classes:
        draft.metrics = Commented("mae, r2", "mae is in the label's units; the loss is scaled")
    if steps > 1 or draft.goal.quantiles:
        draft.data["stride"] = 1
        forecasts.propose(draft, _fit(draft, unsized_signature(classes))[0], steps * len(labels))
    elif window:
        _window_model(draft, window, classes, forecast=bool(source.horizon))
    elif draft.backbone:
        draft.data |= {"inputs": texts, "standardize": None}
        count, _ = _fit(draft, unsized_signature(classes, Port("words", (), categorical=True)))
        loss = _loss(classes)
        pretrained.propose_text(draft, columns[texts[0]], count, classes=classes, loss=loss)
    elif texts:
        _text_model(draft, texts[0], [n for n in uses if uses[n] in IN_ROW], classes)
    else:
        _row_model(draft, uses, sample, classes)


def _check_size(columns: Mapping[str, list[str]], reader: TableReader, *, windowed: bool) -> None:
    if not any(columns.values()):
        raise DataError(f"{reader.path} has a header but no rows; add a row for each sample")
    if len(columns) == 1 and " " in min(columns) and reader.separator and not windowed:
        raise DataError(
            f"{reader.path} has one column; separate cells by commas, semicolons or tabs"
        )


def _choose_labels(
    reader: TableReader, files: Tables, sample: Sample, stated: Sequence[str], *, forecast: bool
) -> list[str]:
    """The label columns. There are none if folders or files name the classes."""
    if stated:
        return list(dict.fromkeys(reader.resolve(name) for name in stated))
    folders = set(files.class_names(FOLDER))
    if len(folders) > 1 and not find_column("label", reader.names):
        return []
    keys = {name_key(name): name for name in reader.names}
    if "x" in keys and "z" in keys:  # Then y is an axis.
        keys.pop("y", None)
    label = next((keys[name] for name in LABEL_NAMES if name in keys), None)
    if not (label or forecast or any(folders)) and _names_classes(files, sample):
        return []
    label = label or reader.names[-1]
    note(f"taking the column {label!r} as the label; --label names another")
    return [label]


def _look_for_tags(draft: Draft, name: str, column: Sequence[str]) -> None:
    goal = draft.goal
    if not (goal.anomaly or goal.similarity or goal.multi_label) and holds_tags(column):
        note(f"taking {name!r} as any number of tags for each sample; see multi_label")
        draft.goal, draft.small = goal._replace(multi_label=True), True
    draft.data["multi_label"] = draft.goal.multi_label or None


def _names_classes(files: Tables, sample: Sample) -> bool:
    """Whether files are named as classes are, and not as parts of a table that ends in classes."""
    names = {re.sub(r"\d", "", name).lower() for name in files.class_names(FILE)}
    *_, last = sample.cells
    few = len(set(sample.cells[last])) <= 2 or last not in sample.numbers
    return len(names) > 1 and not names & set(ROLES) and not (few and sample.holds_classes(last))


def _usual_window(lengths: Sequence[int]) -> int:
    """A window length that nine in ten recordings reach."""
    return int(np.clip(np.quantile(lengths, 0.1, method="lower"), 1, 128))


def _time_column(sample: Sample, uses: Mapping[str, Use]) -> Commented | None:
    """The clock of a forecast, if it holds numbers. The source finds a column of dates itself."""
    clocks = [name for name, use in uses.items() if use == "time"]
    if not clocks or any(kind_of(sample.cells[name], ()) == "date" for name in clocks):
        return None
    return Commented(clocks[0], "puts the rows in order")


def _choose_columns(
    draft: Draft, reader: TableReader, labels: list[str], uses: dict[str, Use], window: int | None
) -> list[str]:
    """Finalize `uses` in place, write the keys that name columns, and return the text column."""
    if not (window or any(use in USABLE for use in uses.values())):
        uses |= {name: "text" for name, use in uses.items() if use == "many values"}
    texts = [name for name, use in uses.items() if use == "text"]
    texts, spare = ([], texts) if window else (texts[:1], texts[1:])
    uses |= dict.fromkeys(spare, "many values")
    ignored = [name for name, use in uses.items() if use not in USABLE]
    if len(ignored) == len(uses):
        raise DataError(
            f"{reader.path} has no column to predict the label from; "
            "to forecast it from its own past, give --window ROWS and --horizon ROWS"
        )
    if ignored:
        reasons = format_list([f"{name!r} ({uses[name]})" for name in ignored])
        note(f"leaving out {reasons}; see ignore in [train_set]")
    draft.data = {
        "label": labels,
        "ignore": Commented(ignored, format_list([uses[name] for name in ignored])),
        "categories": [name for name, use in uses.items() if use in ("coded", "large category")],
        "text": texts,
        "standardize": True,
        **draft.data,
    }
    return texts


def _fit(draft: Draft, unsized: Signature) -> tuple[int, Layout]:
    """Count the samples and fit their layout. This reads all cells, so a bad one shows now."""
    dataset = draft.dataset()
    shapes, widths = dataset.infer_shapes(unsized)
    inputs = tuple(replace(port, shape=shape) for port, shape in zip(unsized.inputs, shapes))
    labels = (replace(unsized.labels[0], shape=(1, 1, widths[0])),)
    feeds, learned = prepare({"train": dataset}, Signature(inputs, labels), 0)
    assert isinstance(learned.decoder, Layout)
    return feeds["train"].count or 0, learned.decoder


def _row_model(draft: Draft, uses: Mapping[str, Use], sample: Sample, classes: bool) -> None:
    categories = [n for n in uses if uses[n] in ("category", "coded", "large category")]
    gaps = any(len(present_cells(sample.cells[n])) < len(sample.cells[n]) for n in categories)
    draft.data["mark_missing"] = gaps or None
    if draft.small:
        count, _ = _fit(draft, unsized_signature(classes))
        rows.small_model(draft, count, classes=classes, loss=_loss(classes))
        return
    gaps |= any(np.isnan(sample.numbers[n]).any() for n in uses if uses[n] == "number")
    draft.data |= {
        "robust_scaling": True,
        "mark_missing": gaps or None,
        "date_parts": "date" in uses.values() or None,
    }
    large = [name for name in uses if uses[name] == "large category"]
    names = rows.category_inputs(len(large))
    if large:
        first, *others = (name for name in uses if uses[name] in IN_ROW)
        draft.data["inputs"] = [f"row: {first}", *others, *map("{}: {}".format, names, large)]
    # The last epoch is kept, so rows that are held out only measure. Groups need a larger share.
    if draft.validation_share and not draft.data["group"]:
        draft.validation_share = 0.1 if sum(sample.lengths) < 3000 else 0.05
    ports = [Port("row", ()), *(Port(name, (), categorical=True) for name in names)]
    count, layout = _fit(draft, unsized_signature(classes, *ports))
    rows.accurate_model(draft, count, layout.inputs, classes=classes, loss=_loss(classes))


def _window_model(draft: Draft, window: int, classes: bool, *, forecast: bool) -> None:
    draft.data |= {
        "window": Commented(window, "rows in a sample"),
        # With a longer stride, the last window of a prediction could miss the latest rows.
        "stride": 1 if forecast else max(1, window // 4),
        "split_by": Commented("random", "whole groups, files or blocks; or latest")
        if classes and not forecast
        else None,
    }
    count, layout = _fit(draft, unsized_signature(classes))
    features = sum(column.width for column in layout.inputs[0])
    shape = Commented(f"{features}:1:{window}", "columns:1:window")
    draft.layer("log", type="input", input_shape=shape)
    draft.layer("_conv", type="conv1d", kernel_size=5, padding="same", activation="relu")
    for number, filters in enumerate((32, 64, 64), 1):
        draft.layer(f"conv{number}:_conv", filters=filters, stride=2 if number > 1 else None)
    if classes:
        draft.layer("summary", type="pooling2d", pooling="global_average", flatten=True)
    else:
        draft.layer("summary", type="flatten")
    draft.head(classes=classes, dropout=0.1)
    draft.train(
        count, loss=_loss(classes), rate=0.003, steps=1500, epochs=(8, 60), keep_best=forecast
    )


def _text_model(draft: Draft, text: str, others: list[str], classes: bool) -> None:
    ports = [Port("words", (), categorical=True), *[Port("row", ())] * bool(others)]
    if others:
        draft.data["inputs"] = [f"words: {text}", f"row: {others[0]}", *others[1:]]
    count, layout = _fit(draft, unsized_signature(classes, *ports))
    (column,) = layout.inputs[0]
    shape = Commented(f"1:1:{column.length}", "words; longer texts are cut")
    draft.layer("words", type="input", input_shape=shape)
    size = Commented(len(column.values) + RESERVED, "the most frequent words get a vector each")
    draft.layer("vectors", type="embedding", in_dim=size, out_dim=32, padding_index=0)
    draft.layer("gist", type="reduce_mean", axis=Commented(2, "over the words"))
    if others:
        width = sum(column.width for column in layout.inputs[1])
        draft.layer("row", type="input", input_shape=f"1:1:{width}")
        draft.layer("both", type="concat", input_layers="gist, row", axis=3)
        draft.layer("hidden", type="fully_connected", unit=64, activation="relu")
    draft.head(classes=classes, dropout=0.2)
    order = "words, row" if others else None
    draft.train(
        count,
        loss=_loss(classes),
        rate=0.01,
        steps=1000,
        epochs=(5, 40),
        keep_best=True,
        input_layers=order,
    )


def _loss(classes: bool) -> Commented:
    if classes:
        return Commented("cross", "for regression, use mse and remove the softmax")
    return Commented("mse", "for classification, use cross and add a softmax")
