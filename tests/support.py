"""What tests share: where things are, and small models."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

THOROUGH = bool(os.environ.get("NNTRAIN_THOROUGH"))
thorough = pytest.mark.skipif(not THOROUGH, reason="it is slow; set NNTRAIN_THOROUGH=1")


def one_in(count, cases):
    """Every so many of some slow cases, or all of them in a thorough run."""
    return list(cases)[:: 1 if THOROUGH else count]
