"""The ``ethos-u`` backend: Arm's estimates of cycles, SRAM and flash, from its compiler."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from atrous.engine.backends.runtimes import vela
from atrous.engine.memory import footprint
from atrous.engine.profiling.sources.source import Budget, Measurement, TimingSource
from atrous.engine.profiling.sources.static_export import StaticExport, Tool
from atrous.engine.program import DeviceError, Progress, StepKind
from atrous.engine.timings.profile import Profile, TimedStep
from atrous.engine.timings.statistics import NO_TIMING, Timing
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_VELA = Tool[vela.Compilation]()


@dataclass(frozen=True)
class EthosUSource(TimingSource):
    """Compiles each workload for its accelerator. Nothing runs, so there is no noise to judge."""

    def measure(
        self, workloads: Sequence[Workload], budget: Budget, progress: Progress
    ) -> list[Measurement]:
        return [Measurement(_estimate(each, progress)) for each in workloads]

    def prepare(self, workload: Workload, progress: Progress) -> None:
        _estimate(workload, progress)


def timing_source(config: RunConfig) -> TimingSource:
    return EthosUSource()


def devices() -> list[str]:
    return list(vela.ACCELERATORS)


def _estimate(workload: Workload, progress: Progress) -> Profile:
    network, config = workload.network, workload.config
    try:
        setup = vela.resolve(config.device, config.vela)
    except ModelError as error:
        raise DeviceError(error.reason, path=error.path) from None
    waiting = partial(progress, 0, 0, "Compiling with Vela")
    waiting()
    export, compiled = _VELA.ask(
        network, setup, lambda path: vela.compile_model(path, setup, waiting)
    )
    known = Profile(
        network,
        NO_TIMING,
        (),
        frozenset(),
        config.backend,
        f"{setup}, by Arm's {vela.title()}",
        estimated=True,
        flash_bytes=len(compiled.content),
    )
    if not compiled.has_subgraphs:
        return _with_figures(known, export, compiled)
    reasons = {i: compiled.reasons.get(each.output) for i, each in enumerate(export.operators)}
    return replace(
        known,
        fallbacks=export.fallbacks({index: each for index, each in reasons.items() if each}),
        notes=(
            "Vela gives no cycles or SRAM for a model with control flow or several signatures.",
        ),
    )


def _with_figures(known: Profile, export: StaticExport, compiled: vela.Compilation) -> Profile:
    network = known.network
    fallbacks = export.fallbacks(
        {
            index: compiled.reasons.get(export.operators[index].output, "Vela gives no reason")
            for index in compiled.on_cpu
        }
    )
    steps = _steps(export, compiled)
    # With nothing on the NPU, Vela's zero is no figure at all.
    cycles = sum(compiled.cycles.values()) if steps or not fallbacks else None
    on_cpu = {layer for each in fallbacks for layer in each.layers}
    on_npu = {layer for each in steps for layer in each.layers}
    inner = {layer.id for layer in network.listed if layer.inputs and layer.outputs}
    # Vela's figure for flash leaves out the weights of fallbacks, and those that it puts in DRAM.
    is_whole = compiled.flash_bytes and not fallbacks
    return replace(
        known,
        total=NO_TIMING if cycles is None else Timing.of([cycles / compiled.clock_hz]),
        steps=steps,
        removed=frozenset(inner - on_cpu - on_npu),
        cycles=cycles,
        memory_bytes=_sram_bytes(network, compiled, on_cpu),
        flash_bytes=compiled.flash_bytes if is_whole else known.flash_bytes,
        fallbacks=fallbacks,
        notes=(f"It also needs {compiled.dram_bytes / 1024:,.1f} KiB of DRAM.",)
        * bool(compiled.dram_bytes),
    )


def _steps(export: StaticExport, compiled: vela.Compilation) -> tuple[TimedStep, ...]:
    """A step for each set of layers, however many operators that was written as."""
    cycles: Counter[tuple[LayerId, ...]] = Counter()
    names: dict[tuple[LayerId, ...], dict[str, None]] = {}
    for index in (*range(len(export.operators)), vela.NO_OPERATOR):
        if index in compiled.cycles:
            operator = None if index == vela.NO_OPERATOR else export.operators[index]
            layers = operator.layers if operator else ()
            cycles[layers] += compiled.cycles[index]
            names.setdefault(layers, {})[operator.name if operator else "added by Vela"] = None
    return tuple(
        TimedStep(
            layers,
            " + ".join(names[layers]),
            StepKind.KERNEL,
            Timing.of([count / compiled.clock_hz]),
            cycles=count,
        )
        for layers, count in cycles.items()
    )


def _sram_bytes(network: Network, compiled: vela.Compilation, on_cpu: set[LayerId]) -> int:
    """Vela's figure, or the tensors of a fallback if those are more: it may count them as none."""
    if compiled.dram_bytes or not on_cpu:
        return compiled.sram_bytes
    live = footprint(network).live
    return max(compiled.sram_bytes, *(live.get(each, 0) for each in on_cpu))
