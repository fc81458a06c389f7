"""Legalization: rewriting a network until a target has a form for each of its layers."""

from collections.abc import Collection

from atrous.schema.errors import RefusalError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import downstream, upstream
from atrous.schema.layers.boundary import Constant
from atrous.schema.passes.rewriter import Rule, sweep

_MAX_SWEEPS = 32


class Legalization:
    """A network on its way to a target, with all that the user should hear about it.

    A format applies rules, or assigns to ``network``, in as many stages as it needs. A refusal
    stops nothing, so that one legalization finds them all.
    """

    def __init__(self, original: Network, target: str) -> None:
        self.original = self.network = original
        self.target = target  # for people: "TFLite", "Arm NN 20.08"
        self.notes: list[str] = []
        self.refusals: dict[LayerId, str] = {}  # the reasons, by the original's layers
        # By the original's layers: why the runtime would not load what is written all the same.
        self.warnings: dict[LayerId, str] = {}
        self._sources: dict[LayerId, LayerId] = {}  # for added layers, the original's
        self._refused: set[LayerId] = set()

    def apply(self, rule: Rule, *, keep: Collection[LayerId] = ()) -> None:
        """Apply a rule to every layer but those to keep, and then to all that it makes."""
        pending = [each.id for each in self.network.order if each.id not in keep]
        for _ in range(_MAX_SWEEPS):
            done = sweep(self.network, rule, (at for at in pending if at not in self._refused))
            for layer_id, reason in done.refused.items():
                self.refuse(layer_id, reason)
            if not done.rewritten:
                return
            pending = []
            for layer_id, added in done.rewritten.items():
                self._sources.update(dict.fromkeys(added, self.source_of(layer_id)))
                pending += (*added, layer_id)
            self.network = done.network
            self.refuse_errors("in its decomposition")
        last = next(each for each in reversed(pending) if each in self.network.layers)
        self.refuse(last, "its decomposition has no end")

    def refuse(self, layer_id: LayerId, reason: str) -> None:
        """Record that a layer, the original's or a later one, cannot be written."""
        self._refused.add(layer_id)
        self.refusals.setdefault(self.source_of(layer_id), reason)

    def refuse_errors(self, circumstance: str) -> None:
        """Refuse each layer that the last change has broken, such as "with a batch of 1"."""
        for problem in self.network.analysis.problems:
            if not problem.warning:
                self.refuse(problem.layer, f"{circumstance}, {problem.message}")

    def warn(self, layer_id: LayerId, reason: str) -> None:
        """Record that a layer is written, though the target's usual runtime would refuse it."""
        self.warnings.setdefault(self.source_of(layer_id), reason)

    def source_of(self, layer_id: LayerId) -> LayerId:
        """The original's layer that a layer stands for or, failing that, the nearest one to it."""
        if layer_id in self.original.layers:
            return layer_id
        if layer_id not in self._sources:
            order = [each.id for each in self.network.order]
            after, before = downstream(self.network, [layer_id]), upstream(self.network, [layer_id])
            near = [at for at in order if at in after] + [at for at in order[::-1] if at in before]
            known = (at for at in near if at in self.original.layers or at in self._sources)
            self._sources[layer_id] = self.source_of(next(known, self.original.order[0].id))
        return self._sources[layer_id]

    def label(self, layer_id: LayerId) -> str:
        """How notes name a layer: by the original's that it stands for."""
        return self.original.label(self.source_of(layer_id))

    @property
    def decomposed(self) -> dict[LayerId, list[str]]:
        """For each of the original's layers that others were added for, the types in its place."""
        sources = set(self._sources.values())
        types: dict[LayerId, list[str]] = {}
        for layer in self.network.order:
            source = self._sources.get(layer.id, layer.id)
            if source in sources and not isinstance(layer.op, Constant):
                types.setdefault(source, []).append(layer.op.type_name)
        return types

    def require_legal(self) -> Network:
        """The legal network, or RefusalError for the first refusal."""
        for layer_id, reason in self.refusals.items():
            label = self.original.layer_label(layer_id)
            raise RefusalError(reason, layer=label, target=self.target)
        return self.network
