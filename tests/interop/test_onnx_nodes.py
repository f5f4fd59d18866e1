"""ONNX's own node tests. tools/check_onnx_nodes.py also runs the slower, expanded ones."""

import runpy

import pytest

from support import ROOT


def test_hundreds_pass_and_none_is_wrong_or_blamed():
    pytest.importorskip("onnx", minversion="1.24", reason="older releases have fewer tests")
    tool = runpy.run_path(ROOT / "tools/check_onnx_nodes.py")
    results = dict(tool["results"]("^(?!.*_expanded)"))
    assert not {name: x for name, x in results.items() if x.outcome in ("wrong", "blamed")}
    assert sum(x.outcome == "passed" for x in results.values()) >= 698
