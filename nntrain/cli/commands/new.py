"""Look at a table or a folder, and write an INI file that trains on it.

A folder holds a folder for each class, with pictures, WAV files or sensor logs; or else the folders
train and test, which hold those.

  nntrain new wine.csv --label cultivar
  nntrain new photos --output pets.ini
  nntrain new photos --masks masks
  nntrain new pump.csv --anomaly
  nntrain new reviews.csv --backbone hf:distilbert/distilbert-base-uncased
"""

import argparse
import shlex
from pathlib import Path

from nntrain import formats
from nntrain.cli.options import TABLE_KEYS, add_table_arguments
from nntrain.errors import ConfigError, note

_TABLE_KEYS = ("window", "horizon", "group", *TABLE_KEYS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a CSV, Excel, Parquet or JSON Lines file, or a folder",
    )
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="COLUMN",
        help="what to predict, by default a guess; may be repeated for regression targets",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="the INI file; by default it is named after DATA",
    )
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--small",
        action="store_true",
        help="for a table's rows, a plain model that suits microcontrollers and int8",
    )
    size.add_argument(
        "--backbone",
        type=Path,
        metavar="NAME",
        help="fine-tune this checkpoint, a folder or hf:OWNER/NAME, on pictures or texts",
    )
    parser.add_argument("--window", metavar="ROWS", help="for a sensor log, the rows in a sample")
    parser.add_argument(
        "--horizon", metavar="ROWS", help="forecast this many rows after a window, or all of 1..12"
    )
    parser.add_argument(
        "--group", metavar="COLUMN", help="validate on whole groups, such as subjects or sessions"
    )
    add_table_arguments(parser)
    add = parser.add_argument_group("for other tasks than one label a sample").add_argument
    add("--masks", type=Path, metavar="FOLDER", help="segment pictures, as the masks here do")
    add("--anomaly", action="store_true", help="learn what is normal, and score anomalies")
    add("--normal", action="append", metavar="CLASS", help="the normal class; may be repeated")
    add("--similarity", action="store_true", help="learn an embedding that tells classes apart")
    add("--quantiles", metavar="LIST", help="forecast these quantiles, such as 0.1,0.5,0.9")
    add("--multi-label", action="store_true", help="the label holds tags, such as red;round")


def run(options: argparse.Namespace) -> None:
    from nntrain.data.starter import Goal, propose
    from nntrain.interop.hub.reading import starter_backbone

    data = options.data.resolve()
    output = options.output or Path(f"{(data.name if data.is_dir() else data.stem) or 'model'}.ini")
    if output.suffix.lower() != ".ini":
        raise ConfigError(f"--output must end in .ini, got {output}")
    if output.exists():
        raise ConfigError(f"{output} exists already; remove it, or name another with --output")
    keys = {key: value for key in _TABLE_KEYS if (value := vars(options)[key])}
    backbone = options.backbone and starter_backbone(options.backbone, output.parent)
    goal = Goal(**{key: value for key in Goal._fields if (value := vars(options)[key])})
    text = propose(
        options.data, output.parent, options.label, backbone, goal, small=options.small, **keys
    )
    with formats.replacing(output) as path:
        path.write_text(text, encoding="utf-8")
    name = f"./{output}" if str(output).startswith("-") else str(output)
    note(f"wrote {output}; next, run: nntrain train {shlex.quote(name)}")
