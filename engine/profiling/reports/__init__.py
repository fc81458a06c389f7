"""A profile or a comparison as a file. The suffix picks the form."""

import os
from pathlib import Path

from atrous.engine.accuracy.change import AccuracyChange
from atrous.engine.accuracy.evaluation import Evaluation
from atrous.engine.profiling.comparison import ProfileComparison
from atrous.engine.profiling.reports.page import html_page
from atrous.engine.profiling.reports.table import csv_table
from atrous.engine.profiling.reports.trace import chrome_trace
from atrous.engine.timings.profile import Profile
from atrous.schema.errors import ModelError
from atrous.schema.files import replacing

REPORT_SUFFIXES = (".html", ".htm", ".csv", ".json", ".trace")


def write_report(
    result: Profile | ProfileComparison,
    path: str | os.PathLike[str],
    title: str = "",
    accuracy: Evaluation | AccuracyChange | None = None,
) -> None:
    """Write a page, a table or a Chrome trace, atomically. The first two show the accuracy."""
    match Path(path).suffix.lower():
        case ".html" | ".htm":
            text = html_page(result, title or Path(path).stem, accuracy)
        case ".csv":
            text = csv_table(result, accuracy)
        case ".json" | ".trace":
            text = chrome_trace(result)
        case _:
            raise ModelError(f"its suffix is none of {', '.join(REPORT_SUFFIXES)}", path=path)
    with replacing(Path(path)) as staged:
        staged.write_text(text, "utf-8", errors="replace", newline="")
