"""A typical run as a Chrome trace, for Perfetto or chrome://tracing."""

import json
from collections.abc import Iterator
from typing import Any

from atrous.engine.profiling.comparison import ProfileComparison
from atrous.engine.profiling.reports.table import rows_of
from atrous.engine.timings.profile import Profile


def chrome_trace(result: Profile | ProfileComparison) -> str:
    """The steps' medians, end to end. A comparison has a track for each side."""
    if isinstance(result, Profile):
        tracks = {result.whose: result}
    else:
        tracks = {
            f"A: {result.before.whose}": result.before,
            f"B: {result.after.whose}": result.after,
        }
    events = [
        {**event, "pid": 1, "tid": track}
        for track, (name, profile) in enumerate(tracks.items(), start=1)
        for event in _events(name, profile)
    ]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, indent=1)


def _events(track_name: str, profile: Profile) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "thread_name", "args": {"name": track_name}}
    if not profile.steps and profile.time_ms is not None:
        yield {"ph": "X", "name": "whole run", "ts": 0, "dur": profile.time_ms * 1e3}
    start = 0.0
    for row, step in zip(rows_of(profile), profile.steps, strict=True):
        details = {"positions": row.positions, "types": row.types, "kernel": row.kernel}
        yield {
            "ph": "X",
            "name": row.layers or row.kernel,
            "cat": step.kind,
            "ts": start,
            "dur": row.median_ms * 1e3,
            "args": details | row.figures,
        }
        start += row.median_ms * 1e3
