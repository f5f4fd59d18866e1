"""Which column goes to which of a model's inputs or labels."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nntrain.data.ports import Port
from nntrain.data.tables.features import Form
from nntrain.data.tables.sheet import Sheet
from nntrain.data.tables.table import find_column, position_of
from nntrain.errors import DataError, suggest


class Route(NamedTuple):
    port: str
    """Empty where the user named none."""
    column: str


def resolve(name: str, sheet: Sheet) -> str:
    """A column's name as the header spells it."""
    return sheet.names[position_of(name, sheet)]


def routes_of(items: Sequence[str], sheet: Sheet) -> list[Route]:
    """Read `a, b` or `first: a, b, second: c`. A column's own name may hold a colon."""
    routes, port = [], ""
    for item in items:
        if ":" in item and not find_column(item, sheet.names):
            port, _, item = (part.strip() for part in item.partition(":"))
        routes.append(Route(port.lower(), resolve(item, sheet)))
    return routes


def text_companion(port: Port) -> Form | None:
    """What an input beside the tokens of a BERT-like model takes, going by its name."""
    if port.name.endswith("mask"):
        return "mask"
    return "zeros" if port.name.startswith("token_type") else None


def assign(
    routes: Sequence[Route], ports: Sequence[Port], key: str, texts: Collection[str] = ()
) -> list[list[str]]:
    """The columns of each port: those routed to it, one of its name, a text, or all that remain."""
    taken: dict[str, list[str]] = {port.name: [] for port in ports}
    rest = []
    for name, column in routes:
        if name and name not in taken:
            raise DataError(
                f"{key} names the layer {name!r}, which takes no data; {suggest(name, taken)}"
            )
        if name or (len(ports) > 1 and column.lower() in taken):
            taken[name or column.lower()].append(column)
        else:
            rest.append(column)
    empty = [port for port in ports if not taken[port.name]]
    for port in [port for port in empty if texts and len(ports) > 1 and text_companion(port)]:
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
        problem = f"{empty[0].name!r} gets no column" if empty else f"{rest[0]!r} goes nowhere"
        raise DataError(f"{problem}; say what goes where with '{key} = {example}'")
    return list(taken.values())
