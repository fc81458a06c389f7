"""Results as plain data, for JSON."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from atrous.engine.profiling.profile import Profile, total_macs
from atrous.schema.graph import LayerId
from atrous.schema.network import Network

Record = dict[str, Any]


def layers_record(network: Network, layers: Iterable[LayerId]) -> Record:
    listed = [each for each in layers if each in network.positions]
    return {
        "layers": [network[each].name for each in listed],
        "positions": [network.positions[each] for each in listed],
        "types": [network[each].op.type_name for each in listed],
    }


def profile_record(profile: Profile) -> Record:
    network = profile.network
    removed = (layer.id for layer in network.listed if layer.id in profile.removed)
    return {
        **asdict(profile.total),
        "backend": profile.backend,
        "device": profile.device,
        "threads": profile.threads,
        "imported_from": profile.imported_from,
        "busy": profile.busy,
        "stable": profile.stable,
        "macs": total_macs(network),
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
                "guessed": step.guessed,
            }
            for step in profile.steps
        ],
        "removed": layers_record(network, removed),
    }
