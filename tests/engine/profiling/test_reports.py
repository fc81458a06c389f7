import csv
import json
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import pytest

from atrous.engine.profiling.comparison import compare
from atrous.engine.profiling.reports import write_report
from atrous.engine.profiling.sources.local import LocalSource
from atrous.schema import ModelError
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.ir.selection import find_layer
from support.networks import small_classifier
from support.timing import ScriptedMachine, ScriptedWorkload

FORMULA = '=HYPERLINK("x"),\n2'
MARKUP = "</title></svg></script><img id=planted src=x>&amp; $style é"
# Loaded around the report, it clicks as a reader would and writes down what happens.
READER = """<iframe src="report.html" width="1400" height="900"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  const names = () => all("tbody tr").map((row) => row.cells[1].textContent);
  const seen = { names: names(), planted: all("#planted").length, title: page.title };
  seen.fetched = frames[0].performance.getEntriesByType("resource").length;
  seen.drawn = all("svg").map((each) => each.getBoundingClientRect().height > 30);
  seen.nodes = all(".layer").length;
  all("tbody tr")[1].click();
  seen.chosen = all(".chosen").map((each) => each.tagName + " " + each.dataset.position);
  all("th button").find((each) => each.textContent === "Median ms").click();
  seen.sorted = names();
  document.querySelector("pre").textContent = JSON.stringify(seen);
};
</script>"""


@pytest.fixture(scope="module")
def comparison():
    network = small_classifier()
    names = {"stem": FORMULA, "depthwise": MARKUP}
    network = network.with_layers(
        *(replace(find_layer(network, x), name=y) for x, y in names.items())
    )
    edited = set_parameters(network, network.listed[5].id, dilation=(2, 2))
    machine = ScriptedMachine()
    return compare(
        ScriptedWorkload(machine, network, {"@1+@2": 1.0, "@5": 2.0, "dense": 0.5}),
        ScriptedWorkload(machine, edited, {"@1+@2": 1.0, "@5": 3.0, "dense": 0.5}),
        source=LocalSource(machine),
    )


def csv_rows(result, path):
    write_report(result, path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_csv_keeps_names_as_text(comparison, tmp_path):
    rows = csv_rows(comparison.after, tmp_path / "report.CSV")
    assert [row["layers"] for row in rows] == [f"'{FORMULA} + stem_relu", MARKUP, "dense"]
    assert [(row["positions"], row["median_ms"]) for row in rows[:2]] == [
        ("1 2", "1.0"),
        ("5", "3.0"),
    ]
    row = csv_rows(comparison, tmp_path / "report.csv")[1]
    assert (row["baseline_ms"], row["ratio"], row["verdict"]) == ("2.0", "1.5", "slower")


def test_a_trace_lays_the_steps_end_to_end(comparison, tmp_path):
    write_report(comparison, tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    steps = [each for each in events if each["ph"] == "X" and each["tid"] == 2]
    assert [(each["ts"], each["dur"]) for each in steps] == [(0, 1000), (1000, 3000), (4000, 500)]
    assert steps[1]["name"] == MARKUP


def test_a_report_that_cannot_be_written_says_why(comparison, tmp_path):
    with pytest.raises(ModelError, match="suffix"):
        write_report(comparison, tmp_path / "report.pdf")
    with pytest.raises(ModelError, match="cannot write"):
        write_report(comparison, tmp_path / "absent" / "report.csv")


@pytest.mark.parametrize("compared", [False, True])
def test_the_page_works_in_a_browser(comparison, tmp_path, compared):
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        pytest.skip("no Chromium is installed")
    write_report(comparison if compared else comparison.after, tmp_path / "report.html", MARKUP)
    (tmp_path / "reader.html").write_text(READER)
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'browser'}", "--disable-background-networking"]
    flags += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, *flags, (tmp_path / "reader.html").as_uri()]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    seen = json.loads(unescape(re.search("<pre>(.*?)</pre>", page.stdout, re.DOTALL)[1]))
    assert seen["names"] == [f"{FORMULA} + stem_relu", MARKUP, "dense"]
    assert (seen["planted"], seen["fetched"], seen["title"]) == (0, 0, f"{MARKUP} – Atrous")
    assert (seen["drawn"], seen["nodes"]) == ([True] * 5, len(comparison.after.network.listed))
    in_blocks = ["P 5", "SUMMARY 5 6"]  # the layer's line, and its block's
    assert sorted(seen["chosen"]) == ["LI 5"] * compared + in_blocks + ["TR 5"] + ["g 5"] * 4
    assert seen["sorted"] == [MARKUP, f"{FORMULA} + stem_relu", "dense"]
