"""Results as the plain data that ``--json`` prints."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from atrous.app.cli import data
from atrous.engine import footprint
from atrous.engine.accuracy import (
    Agreement,
    Deviation,
    Drift,
    LayerDrift,
    worst,
)
from atrous.engine.profiling import Difference, Profile, ProfileComparison, SweepPoint
from atrous.schema import LayerId, Network, total_macs

Record = dict[str, Any]


def layers_record(network: Network, layers: Iterable[LayerId]) -> Record:
    """The names, positions and types of those layers that are listed."""
    listed = [each for each in layers if each in network.positions]
    return {
        "layers": [network[each].name for each in listed],
        "positions": [network.positions[each] for each in listed],
        "types": [network[each].op.type_name for each in listed],
    }


def profile_record(profile: Profile) -> Record:
    """What ``profile --json`` prints."""
    network = profile.network
    memory = footprint(network)
    removed = (layer.id for layer in network.listed if layer.id in profile.removed)
    return {
        **{key: _finite(value) for key, value in asdict(profile.total).items()},
        "backend": profile.backend,
        "device": profile.device,
        "threads": profile.threads,
        "imported_from": profile.imported_from,
        "estimated": profile.estimated,
        "busy": profile.busy,
        "stable": profile.stable,
        "macs": total_macs(network),
        "peak_activation_bytes": memory.peak_bytes,
        "peak_layers": layers_record(network, memory.held_at_peak),
        "weight_bytes": memory.weight_bytes,
        "cycles": profile.cycles,
        "memory_bytes": profile.memory_bytes,
        "flash_bytes": profile.flash_bytes,
        "fallbacks": _fallback_records(profile),
        "notes": list(profile.warnings),
        "steps": [
            {
                **layers_record(network, step.layers),
                "kernel": step.kernel,
                "kind": step.kind,
                "median_ms": step.timing.median_ms,
                "min_ms": step.timing.min_ms,
                "spread_ms": step.timing.spread_ms,
                "macs": profile.macs(step),
                "cycles": step.cycles,
                "guessed": step.guessed,
            }
            for step in profile.steps
        ],
        "removed": layers_record(network, removed),
    }


def comparison_record(comparison: ProfileComparison) -> Record:
    """The timings that ``compare --json`` prints."""
    old, new = comparison.before.network, comparison.after.network
    return {
        **_difference_record(comparison.difference),
        "notes": list(comparison.warnings),
        "changes": [
            {
                "a": _layer_record(old, change.before),
                "b": _layer_record(new, change.after),
                "change": change.text,
            }
            for change in comparison.changes
        ],
        "steps": [
            {
                "a": {**layers_record(old, row.before), "median_ms": row.before_ms},
                "b": {**layers_record(new, row.after), "median_ms": row.after_ms},
                **_difference_record(row.difference),
            }
            for row in comparison.rows
        ],
        "a": profile_record(comparison.before),
        "b": profile_record(comparison.after),
    }


def drift_record(network: Network, drift: Drift) -> Record:
    """The ``drift`` of ``compare --json``."""

    def layer(each: LayerDrift) -> Record:
        return {
            **(_layer_record(network, each.after.layer) or {}),
            "drift": _deviation_record(each.deviation),
            "diverges": each.diverges,
            "saturated": {"a": each.saturated_before, "b": each.saturated_after},
        }

    return {
        "outputs": _deviation_record(worst(drift.outputs)),
        "first_diverging": layer(drift.first_diverging) if drift.first_diverging else None,
        "layers": list(map(layer, drift.layers)),
    }


def agreement_record(network: Network, agreement: Agreement) -> Record:
    """The ``agreement`` of ``compare --json``."""
    return {
        "measure": agreement.measure,
        "share": agreement.share,
        "worst_file": agreement.worst.name,
        "worst_drift": _deviation_record(agreement.worst.drift),
        "files": [
            {"name": each.name, "share": each.share, "drift": _deviation_record(each.drift)}
            for each in agreement.files
        ],
        "skipped": list(agreement.skipped),
        "saturated": [
            {**(_layer_record(network, each.port.layer) or {}), "a": each.before, "b": each.after}
            for each in agreement.saturated
        ],
    }


def sweep_record(point: SweepPoint) -> Record:
    """A point of ``sweep --json``."""
    comparison = point.comparison
    return {
        "value": point.label,
        "problem": point.problem,
        "warnings": point.warnings,
        "median_ms": point.median_ms,
        "min_ms": comparison and _finite(comparison.after.total.min_ms),
        "baseline_ms": comparison and comparison.before.time_ms,
        "cycles": comparison and comparison.after.cycles,
        "memory_bytes": comparison and comparison.after.memory_bytes,
        "flash_bytes": comparison and comparison.after.flash_bytes,
        "fallbacks": comparison and _fallback_records(comparison.after),
        "ratio": comparison and _finite(comparison.difference.ratio),
        "verdict": comparison and comparison.difference.verdict,
        "macs": point.macs,
        "drift": _deviation_record(point.deviation),
        "accuracy": point.accuracy and data.accuracy_record(point.accuracy),
        "output_shapes": [each.shape for each in point.network.outputs],
    }


def _fallback_records(profile: Profile) -> list[Record]:
    network = profile.network
    return [
        {
            "layer": network[each.layer].name,
            "position": network.positions.get(each.layer),
            "operator": each.operator,
            "reason": each.reason,
        }
        for each in profile.fallbacks
    ]


def _layer_record(network: Network, layer_id: LayerId | None) -> Record | None:
    if layer_id is None:
        return None
    layer = network[layer_id]
    return {"name": layer.name, "position": network.positions[layer_id], "type": layer.op.type_name}


def _difference_record(difference: Difference) -> Record:
    interval = [_finite(difference.low), _finite(difference.high)]
    return {"ratio": _finite(difference.ratio), "verdict": difference.verdict, "interval": interval}


def _deviation_record(deviation: Deviation | None) -> Record | None:
    return {key: _finite(value) for key, value in asdict(deviation).items()} if deviation else None


def _finite(value: float | None) -> float | None:
    """The value, or None for what JSON cannot hold."""
    return value if value is not None and math.isfinite(value) else None
