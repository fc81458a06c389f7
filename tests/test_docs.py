"""The manual's commands run, its links lead somewhere, and its generated page is current."""

import json
import re
import runpy
import shlex
import shutil
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import pytest

from atrous.app import cli
from benchmarks import manual
from benchmarks.targets import Figure

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language=r"\w*"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page)).replace("\\\n", " ").splitlines()
    found = (
        re.fullmatch(rf"(?:\$ )?atrous ((?:{'|'.join(cli.COMMANDS)}) .*)", each) for each in lines
    )
    return [shlex.split(each[1], comments=True) for each in found if each]


@pytest.fixture
def folder_with_example(tmp_path, monkeypatch):
    shutil.copy(files("atrous.resources") / "example.armnn", tmp_path / "model.armnn")
    shutil.copy(files("atrous.resources") / "example.png", tmp_path / "picture.png")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.usefixtures("folder_with_example")
@pytest.mark.parametrize("name", ["README.md", "docs/api.md"])
def test_the_introductory_commands_run_on_the_example(name):
    assert commands(ROOT / name)
    for words in commands(ROOT / name):
        assert cli.main(words) == 0, words


@pytest.mark.slow
def test_the_walk_ends_as_it_says(tmp_path, monkeypatch, capsys):
    pytest.importorskip("ethosu")
    monkeypatch.chdir(tmp_path)
    steps = {words[0]: words for words in commands(ROOT / "docs" / "walk.md")}
    assert cli.main(steps["example"]) == 0
    monkeypatch.chdir("demo")
    capsys.readouterr()
    assert cli.main([*steps["fit"], "--json"]) == 0
    chosen = json.loads(capsys.readouterr().out)["chosen"]
    assert chosen["label"].startswith("pruned")  # a smaller input fits too, and loses 3 points
    assert chosen["drop"] < 1
    assert cli.main(steps["convert"]) == 0


@pytest.mark.usefixtures("folder_with_example")
def test_the_python_examples_run(capsys):
    names = {}
    for code in blocks(ROOT / "docs" / "python.md", "python"):
        exec(code, names)
    assert names["outputs"][0].shape == names["network"].outputs[0].shape
    assert names["edited"].outputs[0].shape == (1, 96, 96, 4)
    assert "dilation 1,1 → 2,2" in capsys.readouterr().out
    for name in ("out.armnn", "edited.onnx", "edits.recipe", "report.html"):
        assert Path(name).is_file()


def test_every_other_command_has_valid_arguments(monkeypatch):
    """They name layers of the reader's own models, so they are parsed but not run."""
    parsed = []
    for name in cli.COMMANDS:
        monkeypatch.setattr(import_module(f"{cli.__name__}.{name}"), "run", parsed.append)
    examples = [
        shlex.split(line, comments=True)[1:]
        for name in cli.COMMANDS
        for line in import_module(f"{cli.__name__}.{name}")
        .EXAMPLES.replace("\\\n", " ")
        .splitlines()
        if line.lstrip().startswith("atrous ")
    ]
    everything = examples + [words for page in PAGES for words in commands(page)]
    for words in everything:
        cli.main(words)
    assert len(parsed) == len(everything)


def links(page):
    """Each link's file and anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^) ]*)[^)]*\)", page.read_text("utf-8"))
    return [(page.parent / (name or page.name), anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(ROOT / "README.md")}


def test_the_table_of_layers_is_current():
    script = runpy.run_path(ROOT / "scripts" / "operator_table.py")
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run scripts/operator_table.py"


def test_each_benchmark_has_its_place_in_the_manual():
    names = {each.stem.removeprefix("bench_") for each in ROOT.glob("tests/benchmarks/bench_*.py")}
    assert set(re.findall(r"<!-- /(\w+) -->", manual.PAGE.read_text("utf-8"))) == names


def test_a_benchmark_rewrites_its_own_tables_and_the_readme_s_quotes():
    figures = [
        Figure("Start", "Cold", 2.345, "s", at_most=2),
        Figure("Start", "Warm", 0.5, "s", at_most=1),
        Figure("Steps", "Warm", 1200),
        Figure("Size", "Measured", 12.34, "MB"),
    ]
    page = "<!-- a -->\nold\n<!-- /a -->\n<!-- b -->\nkept\n<!-- /b -->\n"
    assert manual.with_tables(page, "a", figures, "a CPU").splitlines() == [
        "<!-- a -->",
        "|  | Cold | Warm | Target |",
        "| --- | --- | --- | --- |",
        "| Start | **2.35 s** | 0.50 s | ≤ 2 s / ≤ 1 s |",
        "| Steps |  | 1,200 |  |",
        "",
        "|  | Measured |",
        "| --- | --- |",
        "| Size | 12.3 MB |",
        "",
        "*On a CPU.*",
        *page.splitlines()[2:],
    ]
    quotes = '[9](docs/performance.md "a | Start | Warm") [9](docs/performance.md "b | X | Y")'
    assert manual.with_quotes(quotes, "a", figures) == quotes.replace("9", "0.50 s", 1)
