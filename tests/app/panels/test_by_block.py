import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from atrous.engine.memory import footprint
from atrous.engine.profiling.reports import write_report
from atrous.schema import find_blocks
from atrous.schema.edits.commands import Remove
from support.graphs import staged
from support.workbench import LEFT, choose, click_row, settle


@pytest.fixture
def blocks(bench, qtbot):
    bench.document.open(staged(2, 2))
    settle(qtbot, bench.profiler)
    return {block.name: block for block in find_blocks(bench.document.network)}


def by_block(bench, qtbot, title):
    panel = bench.open_panel(title)
    choose(panel.grouping, "By block")
    settle(qtbot, bench.profiler)
    return panel


@pytest.mark.parametrize("title", ["Timings", "Memory"])
def test_a_panel_goes_into_blocks_down_to_their_layers(bench, blocks, qtbot, title):
    panel = by_block(bench, qtbot, title)
    for _ in range(2):
        row = next(at for at, each in enumerate(panel.rows) if each.block)
        block = blocks[panel.rows[row].block.name]
        click_row(panel.table, row)
        assert set(bench.document.selection) == set(block.layers)
        QTest.keyClick(panel.table, Qt.Key.Key_Return)
        settle(qtbot, bench.profiler)
    assert [row.layers for row in panel.rows] == [(layer,) for layer in block.layers]
    QTest.mouseClick(panel.level, LEFT)
    settle(qtbot, bench.profiler)
    assert block.name in [row.block.name for row in panel.rows if row.block]


def test_the_top_level_adds_up_and_has_the_peak(bench, blocks, qtbot):
    relu = next(x for x in bench.document.network.listed if x.name.endswith("/relu"))
    bench.document.apply(Remove((relu.name,)))
    rows, comparison = by_block(bench, qtbot, "Timings").rows, bench.profiler.result.comparison
    assert sum(row.ms for row in rows) == pytest.approx(comparison.after.steps_ms)
    assert sum(row.before_ms for row in rows) == pytest.approx(comparison.before.steps_ms)
    rows = by_block(bench, qtbot, "Memory").rows
    assert max(row.live for row in rows) == footprint(bench.document.network).peak_bytes


def test_the_report_has_each_blocks_time(bench, blocks, tmp_path):
    profile = bench.profiler.result.profile
    write_report(profile, tmp_path / "report.html", "staged")
    summaries = (tmp_path / "report.html").read_text().split("<summary")[1:]
    for summary, block in zip(summaries, blocks.values(), strict=True):
        assert f"{profile.block_ms[block.name]:.3f} ms</span>{block.title}" in summary
