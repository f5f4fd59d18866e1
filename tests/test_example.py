from pathlib import Path

from nntrain.cli import main

from support import ROOT


def test_the_package_writes_out_the_first_example_and_overwrites_nothing():
    assert main(["example"]) == 0
    assert Path("digits.ini").read_bytes() == (ROOT / "models" / "digits.ini").read_bytes()
    Path("digits.ini").write_text("mine")
    assert main(["example"]) == 2
    assert Path("digits.ini").read_text() == "mine"
