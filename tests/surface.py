"""Lists the public surface of nntrain: its functions and classes, commands, and INI keys.

Each line names one thing, and then what a program may rely on it to accept:

    name        an attribute, an INI key or a flag; for a function, a keyword argument
    0:name      the argument at that position
    name=word   a word that a key or a flag accepts
    name!       an argument, a key or a flag that is required

At a release, store its listing: python tests/surface.py > tests/stored/surface-RELEASE.txt
"""

import argparse
import contextlib
import enum
import inspect
from typing import Literal, get_args, get_origin
from unittest import mock

import nntrain
from nntrain import cli, extend, sklearn
from nntrain.config import Registry, properties_of, to_text
from nntrain.report.reference import TOPICS

# Users are handed these, and never construct them.
NOT_CONSTRUCTED = (extend.Scope, extend.Value)
NOT_CALLED = ("__init__", "__post_init__", "__repr__", "__del__", "__new_member__")


def parameters(function, skip=0):
    for index, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield "*" if each.kind is each.VAR_POSITIONAL else "**"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{index}:{each.name}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield each.name
        if each.default is each.empty:
            yield f"{each.name}!"


def members(name, cls):
    """The public attributes of a class, and its methods, operators included."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("nntrain.")]
    names = {key for base in ours for key in [*vars(base), *inspect.get_annotations(base)]}
    yield name, [key for key in sorted(names) if not key.startswith("_")]
    for key in sorted(names.difference(NOT_CALLED)):
        member = inspect.getattr_static(cls, key, None)
        if isinstance(member, classmethod | staticmethod) and not key.startswith("_"):
            yield f"{name}.{key}()", parameters(getattr(cls, key))
        elif inspect.isfunction(member) and not key.startswith("_"):
            yield f"{name}.{key}()", parameters(member, skip=1)
        elif inspect.isfunction(member) and key.endswith("__"):
            generated = "nntrain" not in member.__code__.co_filename
            yield from [] if generated else [(f"{name}.{key}()", ())]


def python_api():
    for module in (nntrain, extend, sklearn):
        yield module.__name__, module.__all__
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if inspect.isfunction(value):
                yield f"{name}()", parameters(value)
            elif isinstance(value, Registry):
                yield f"{name}.register()", parameters(value.register)
            elif inspect.isclass(value):
                yield from members(name, value)
                has_constructor = inspect.isfunction(value.__init__) and not issubclass(
                    value, (enum.Enum, *NOT_CONSTRUCTED)
                )
                if has_constructor:
                    yield f"{name}()", parameters(value.__init__, skip=1)
    kinds = {"layer": "input", "optimizer": "sgd", "scheduler": "constant", "dataset": "digits"}
    for noun, kind in kinds.items():
        handle = getattr(nntrain, f"create_{noun}")(kind)
        yield from members(f"nntrain.create_{noun}(...)", type(handle))


def flags(parser):
    accepted, positionals = [], 0
    for action in parser._actions:
        if isinstance(action.choices, dict) and not action.option_strings:
            for subparser in action.choices.values():
                yield from flags(subparser)
            continue
        names = action.option_strings or [f"{positionals}:"]
        positionals += not action.option_strings
        accepted += [*names, *(f"{names[-1]}={word}" for word in action.choices or ())]
        accepted += [f"{names[-1]}!"] * action.required
    yield f"$ {parser.prog}", accepted


def commands():
    capture = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    )
    with capture as parse_args, contextlib.suppress(SystemExit):
        cli.main([])
    yield from flags(parse_args.call_args.args[0])


def words(annotation):
    if get_origin(annotation) is Literal:
        return list(map(to_text, get_args(annotation)))
    if isinstance(annotation, enum.EnumType):
        return list(map(to_text, annotation))
    return [word for inner in get_args(annotation) for word in words(inner)]


def keys(cls, known):
    for key, field in properties_of(cls).items():
        yield key
        yield from [f"{key}!"] * field.required
        # Many types share a list of words, which is stored for the first of them only.
        if (key, field.annotation) not in known:
            known.append((key, field.annotation))
            yield from (f"{key}={word}" for word in words(field.annotation))


def ini_keys(brief):
    known = []
    for topic in TOPICS:
        for name, cls in sorted(topic.types.items()):
            yield f"[{topic.page}] {name}", list(keys(cls, known if brief else []))


def surface(brief=False):
    """For each public thing, what it accepts."""
    return {name: list(items) for name, items in [*python_api(), *commands(), *ini_keys(brief)]}


if __name__ == "__main__":
    for name, items in surface(brief=True).items():
        print(name, "|", *items)
