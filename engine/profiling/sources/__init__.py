"""The sources of timings, and which of them answers for a backend."""

from atrous.engine.backends import find_backend
from atrous.engine.profiling.sources.board import BoardSource
from atrous.engine.profiling.sources.local import LocalSource
from atrous.engine.profiling.sources.source import TimingSource
from atrous.engine.workload import RunConfig
from atrous.schema.errors import ModelError

_LOCAL = LocalSource()


def timing_source(config: RunConfig) -> TimingSource:
    """The source that times this configuration. Workloads with equal sources can take turns."""
    if config.board:
        return BoardSource(config.board.host, config.board.python)
    backend = find_backend(config.backend)
    if backend.runs:
        return _LOCAL
    if config.methods:
        raise ModelError(f"{config.backend} chooses its own methods: none can be forced")
    source: TimingSource = backend.load().timing_source(config)
    return source
