import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ATROUS_SSH"] = "false"  # no test reaches a host, unless it sets up its own
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# Tests run in several processes; BLAS threads that spin in each would only slow the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest.register_assert_rewrite("support")

from support.shared import SHARED, needs_shared  # noqa: E402

# Their tests open windows, build GPU kernels, search or start servers.
SLOW_PLACES = (
    "tests/app/panels",
    "tests/app/profiler",
    "tests/app/window",
    "tests/engine/backends/gpu",
    "tests/engine/profiling/test_boards",
    "tests/engine/search",
)


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="one case of each test that is fast and needs no data"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out by --quick")


def pytest_collection_modifyitems(config, items):
    for item in filter(_has_no_cases, items):
        if SHARED.is_dir():
            raise pytest.UsageError(f"{item.nodeid} has no cases, although ../shared is there")
        item.add_marker(needs_shared, append=False)
    if config.getoption("quick"):
        firsts = {}
        for item in items:
            if not _is_slow(item):
                firsts.setdefault((item.path, item.originalname), item)
        config.hook.pytest_deselected(items=list(set(items) - set(firsts.values())))
        items[:] = firsts.values()


def pytest_terminal_summary(terminalreporter):
    reason = needs_shared.kwargs["reason"]
    skipped = [
        each for each in terminalreporter.stats.get("skipped", ()) if reason in each.longrepr[2]
    ]
    if skipped:
        whole = sum("NOTSET" in each.nodeid for each in skipped)
        terminalreporter.write_line(
            f"{reason}, so {len(skipped)} tests were skipped, {whole} of which have a case for "
            "each of its files.",
            yellow=True,
        )


def _has_no_cases(item):
    reasons = (mark.kwargs.get("reason", "") for mark in item.iter_markers("skip"))
    return any(reason.startswith("got empty parameter set") for reason in reasons)


def _is_slow(item):
    return item.nodeid.startswith(SLOW_PLACES) or any(
        mark.name == "slow" or mark == needs_shared.mark for mark in item.iter_markers()
    )
