"""The report, as a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("matplotlib")

NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)

# The report may run no script, so a page around it looks into it.
PROBE = """<!doctype html><meta charset="utf-8"><pre id="seen"></pre>
<script>function look(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  document.getElementById("seen").textContent = JSON.stringify({
    title: page.title,
    tags: [...new Set(all("*").map(element => element.localName))],
    addresses: all("[src], [href]").map(element => (element.src || element.href).slice(0, 11)),
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
    widths: all("img").map(image => image.naturalWidth),
    matrix: all(".matrix tbody tr").map(row => [...row.cells].map(cell => cell.innerText)),
    mistakes: all(".mistakes tr").map(row => [...row.cells].map(cell => cell.innerText)),
    text: page.body.innerText,
  });
}</script>
<iframe src="report.html" onload="look(this)"></iframe>
"""


def seen_in_browser(report):
    """The report lies alone in a folder, and no name or address resolves."""
    folder = Path("alone").absolute()
    folder.mkdir()
    shutil.copy(report, folder)
    (folder / "probe.html").write_text(PROBE)
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    local = ["--no-sandbox", "--allow-file-access-from-files", f"--user-data-dir={folder}/profile"]
    buses = dict.fromkeys(("DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"), "disabled:")
    command = [BROWSER, "--headless", *offline, *quiet, *local, "--dump-dom"]
    result = subprocess.run(
        [*command, (folder / "probe.html").as_uri()],
        env=os.environ | buses | {"HOME": str(folder)},
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    seen = re.search(r'<pre id="seen">(.+?)</pre>', result.stdout)
    assert seen, result.stderr
    return json.loads(html.unescape(seen[1]))


@pytest.mark.skipif(not BROWSER, reason=f"none of {', '.join(NAMES)} is on PATH")
def test_offline_in_a_browser_with_hostile_names(cli, small, classes):
    assert "warning" not in cli("train", small, "--output", "<b>run").err
    seen = seen_in_browser("<b>run/report.html")
    assert seen["title"] == "<b>run"
    assert "script" not in seen["tags"]
    assert (seen["addresses"], seen["fetched"]) == (["data:image/"] * 3, [])
    assert seen["widths"][0] > 300
    assert "<script>" in classes
    assert [name for name, *_ in seen["matrix"] if name in classes] == [classes[0], "<script>"]
    matrix = np.array([[int(cell or 0) for cell in row[1:]] for row in seen["matrix"]])
    accuracy = json.loads(cli("eval", "<b>run", "--json").out)["accuracy"]
    assert matrix.trace() / matrix.sum() == pytest.approx(accuracy)
    lines = Path("flowers.csv").read_text().splitlines()
    for _, label, _, place in seen["mistakes"][1:]:
        assert lines[int(place.removeprefix("flowers.csv:")) - 1].endswith(f",{label}")
    assert len(seen["mistakes"]) - 1 == min(12, matrix.sum() - matrix.trace())
    assert all(text in seen["text"] for text in (*classes, f"{accuracy:.2%}", "67 parameters"))


def test_a_regression_shows_residuals(cli, small):
    amounts = ["Model.loss=mse", "train_set.label=a", "out.unit=1", "out.activation=none"]
    settings = [*amounts, "x.input_shape=auto"]
    cli("train", small, "--output=run", *(f"--set={setting}" for setting in settings))
    text = Path("run/report.html").read_text(encoding="utf-8")
    assert 'alt="Residuals"' in text
    assert 'class="matrix"' not in text


def test_pictures_are_shown_and_many_classes_are_listed(cli, small, rng):
    np.savez("set.npz", x=rng.random((120, 3, 6, 6)), y=np.arange(120) % 60)
    text = re.sub(r"type = csv.*0\.25", "type = npz\npath = set.npz", small.read_text(), flags=re.S)
    small.write_text(text.replace("1:1:4", "3:6:6\nflatten = true"))
    cli("train", small, "--output=run", "--set=out.unit=60", "--set=Model.epochs=1")
    text = Path("run/report.html").read_text(encoding="utf-8")
    assert text.count("data:image/png") == 12
    assert "mistaken for" in text
    assert "The weakest of 60 classes" in text
