"""Which column goes to which of a model's inputs or labels."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nntrain.data.ports import Port
from nntrain.data.tables.cells import find_column
from nntrain.data.tables.features import Form
from nntrain.data.tables.reader import TableReader
from nntrain.errors import DataError, suggest


class Assignment(NamedTuple):
    port: str
    """The layer that the user named, or an empty string."""
    column: str


def parse_assignments(items: Sequence[str], reader: TableReader) -> list[Assignment]:
    """Parse `a, b` or `first: a, b, second: c`. A column's own name may hold a colon."""
    assignments, port = [], ""
    for item in items:
        if ":" in item and not find_column(item, reader.names):
            port, _, item = (part.strip() for part in item.partition(":"))
        assignments.append(Assignment(port.lower(), reader.resolve(item)))
    return assignments


def auxiliary_form(port: Port) -> Form | None:
    """Recognize the attention mask and token types of a BERT-like model by the input's name."""
    if port.name.endswith("mask"):
        return "mask"
    return "zeros" if port.name.startswith("token_type") else None


def assign(
    assignments: Sequence[Assignment], ports: Sequence[Port], key: str, texts: Collection[str] = ()
) -> list[list[str]]:
    """Give each port its stated columns, or else the column of its name, a text, or the rest."""
    taken: dict[str, list[str]] = {port.name: [] for port in ports}
    rest = []
    for name, column in assignments:
        if name and name not in taken:
            raise DataError(
                f"{key} names the layer {name!r}, which takes no data; {suggest(name, taken)}"
            )
        if name or (len(ports) > 1 and column.lower() in taken):
            taken[name or column.lower()].append(column)
        else:
            rest.append(column)
    empty = [port for port in ports if not taken[port.name]]
    for port in [port for port in empty if texts and len(ports) > 1 and auxiliary_form(port)]:
        taken[port.name].append(next(iter(texts)))
        empty.remove(port)
    indexed = [port for port in empty if port.categorical]
    for port, column in list(zip(indexed, [column for column in rest if column in texts])):
        taken[port.name].append(column)
        empty.remove(port)
        rest.remove(column)
    if len(empty) == 1 and rest:
        taken[empty[0].name] = rest
    elif empty or rest:
        example = ", ".join(f"{port.name}: COLUMN" for port in ports)
        problem = f"{empty[0].name!r} gets no column" if empty else f"{rest[0]!r} has no layer"
        raise DataError(f"{problem}; say what goes where with '{key} = {example}'")
    return list(taken.values())
