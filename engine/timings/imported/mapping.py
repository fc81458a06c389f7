"""Giving each kernel of another runtime its layers: by name where there is one, else by order."""

import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from atrous.engine.program import StepKind
from atrous.engine.timings.imported.families import (
    CONVERSIONS,
    PRODUCTS,
    TAILS,
    kernel_families,
    layer_family,
)
from atrous.engine.timings.imported.recording import RecordedKernel, Recording
from atrous.engine.timings.profile import TimedStep
from atrous.engine.timings.statistics import Timing
from atrous.schema.ir.dynamic_dims import dynamic_dims
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.geometry import Layout

_LONGEST_TAIL = 4  # layers fused behind a kernel's own
_BRANCHES = 64  # parallel ones, among which a kernel is looked for
_CHANNEL_BLOCK = 16  # ONNX Runtime rounds channels up to this


@dataclass(eq=False)
class KernelMatch:
    """A kernel, and the layers found for it so far."""

    kernel: RecordedKernel
    layers: list[LayerId] = field(default_factory=list)
    named: bool = False  # the network knows one of its names
    guessed: bool = False

    @property
    def families(self) -> tuple[str, ...]:
        return kernel_families(self.kernel.operator)


class KernelMap:
    """Built in passes, from the surest evidence to the weakest."""

    def __init__(self, network: Network, recording: Recording) -> None:
        self.network = network
        self.placements = [KernelMatch(kernel) for kernel in recording.kernels]
        self.owners: dict[LayerId, KernelMatch] = {}
        work = (
            each for each in network.listed if not isinstance(each.op, Input | Output | Constant)
        )
        self.families = {layer.id: layer_family(network, layer) for layer in work}
        self._ranks = _running_order(network, recording)
        self._sizes_vary = bool(dynamic_dims(network))
        self._by_name = self._index_names()
        single = [each for each in self.placements if not each.kernel.partition]
        for placement in single:
            self._place_by_name(placement)
        self._place_by_order(single)
        self._fill_merged_rows(single)
        partitions = [each for each in self.placements if each.kernel.partition]
        self._fill_partitions(partitions)
        self._absorb_fused()
        self._fill_unnamed([each for each in partitions if not each.named])
        self._gather_decoding()

    def groups(self) -> list[list[int]]:
        """The kernels of each step, by index. A layer that takes several kernels is one step."""
        by_owner: dict[KernelMatch | int, list[int]] = {}
        for index, each in enumerate(self.placements):
            owner = self.owners.get(each.layers[0], each) if each.layers else each
            row = owner.kernel.row
            by_owner.setdefault(owner if row is None else row, []).append(index)
        return list(by_owner.values())

    def steps(self) -> tuple[TimedStep, ...]:
        return tuple(self._step([self.placements[i] for i in group]) for group in self.groups())

    def _step(self, parts: list[KernelMatch]) -> TimedStep:
        layers = {layer_id for each in parts for layer_id in each.layers}
        timings = [each.kernel.timing for each in parts]
        converts = not layers and parts[0].families[0] in CONVERSIONS
        return TimedStep(
            tuple(sorted(layers, key=self.network.positions.__getitem__)),
            " + ".join(dict.fromkeys(each.kernel.label for each in parts)),
            StepKind.CONVERSION if converts else StepKind.KERNEL,
            Timing(
                sum(each.min_ms for each in timings),
                sum(each.median_ms for each in timings),
                sum(each.spread_ms for each in timings),
                timings[0].runs,
            ),
            any(each.guessed for each in parts),
        )

    def without_kernel(self) -> frozenset[LayerId]:
        return frozenset(self.families.keys() - self.owners.keys())

    def shape_fits(self, kernel: RecordedKernel, layer_id: LayerId) -> bool:
        """Whether a product's output is the layer's, in either layout."""
        layer = self.network[layer_id]
        info, theirs = self.network.info(layer.port()), kernel.shape
        if not theirs or not info or not info.shape or self.families[layer_id] not in PRODUCTS:
            return True
        if not isinstance(layout := getattr(layer.op, "layout", None), Layout):
            return self._sizes_vary or info.shape[-1] in theirs or info.shape[-1] == 1
        _, size, channels = layout.sizes(info.shape)
        return len(theirs) != 4 or any(
            (self._sizes_vary or its_size == size) and 0 <= its_channels - channels < _CHANNEL_BLOCK
            for _, its_size, its_channels in (each.sizes(theirs) for each in Layout)
        )

    def _index_names(self) -> dict[str, list[LayerId]]:
        network, found = self.network, defaultdict(list)
        for layer_id in sorted(self.families, key=self._ranks.__getitem__):
            layer = network[layer_id]
            for name in {layer.name, *(tensor.name for tensor in layer.outputs)} - {""}:
                found[name].append(layer_id)
        if network.source and network.source.format == "onnx":
            from atrous.schema.formats.onnx.origin import layers_by_node_name  # imports onnx

            return {name: [each] for name, each in layers_by_node_name(network).items()} | found
        return dict(found)

    def _claim(self, placement: KernelMatch, layer_id: LayerId) -> None:
        placement.layers.append(layer_id)
        self.owners.setdefault(layer_id, placement)

    def sources(self, layer_id: LayerId) -> list[LayerId]:
        ports = filter(None, self.network[layer_id].inputs)
        return [port.layer for port in ports if port.layer in self.families]

    def readers(self, layer_id: LayerId) -> list[LayerId]:
        uses = (self.network.uses.get(port, ()) for port in self.network[layer_id].ports)
        return [use.layer for each in uses for use in each]

    def _place_by_name(self, placement: KernelMatch) -> None:
        known = (self._by_name[name] for name in placement.kernel.names if name in self._by_name)
        namesakes = next(known, [])
        if not namesakes:
            return
        placement.named = True
        heads = {
            head for each in namesakes[:_LONGEST_TAIL] if (head := self._head(placement, each))
        }
        if len(heads) == 1 and len(namesakes) <= _LONGEST_TAIL:
            self._claim(placement, heads.pop())
        elif not heads and len(namesakes) == 1 and self._may_serve(placement, namesakes[0]):
            placement.layers.append(namesakes[0])

    def _head(self, placement: KernelMatch, layer_id: LayerId) -> LayerId | None:
        """The layer that does the kernel's work: this one, or one that it is the fused tail of."""
        for _ in range(_LONGEST_TAIL + 1):
            if self.families[layer_id] in placement.families:
                return layer_id
            sources = self.sources(layer_id)
            if self.families[layer_id] not in TAILS | {"conversion"} or not sources:
                break
            layer_id = max(sources, key=self._ranks.__getitem__)
        return None

    def _may_serve(self, placement: KernelMatch, layer_id: LayerId) -> bool:
        """Whether a kernel of another kind can still be work for the layer that it names."""
        if placement.families[0] in CONVERSIONS:
            return False
        return placement.families[0] not in PRODUCTS or self.families[layer_id] not in PRODUCTS

    def _place_by_order(self, placements: list[KernelMatch]) -> None:
        """Each kernel takes the next layer of its kind that no product still has to precede."""
        frontier = _Frontier(self, self._ranks)
        cursor = -1
        for placement in placements:
            if not placement.layers and not self._is_added_conversion(placement):
                fitting = frontier.nearest(placement.families, cursor)
                found = next(
                    (each for each in fitting if self.shape_fits(placement.kernel, each)), None
                )
                if found:
                    placement.guessed = True
                    self._claim(placement, found)
            if placement.layers and placement.layers[0] in self.owners:
                cursor = self._ranks[placement.layers[0]]
                frontier.finish(placement.layers[0])

    def _is_added_conversion(self, placement: KernelMatch) -> bool:
        """A named conversion that found no layer by its name is the runtime's own."""
        return bool(placement.kernel.names) and placement.families[0] in CONVERSIONS

    def _fill_merged_rows(self, placements: list[KernelMatch]) -> None:
        left: defaultdict[str, list[LayerId]] = defaultdict(list)
        for layer_id in sorted(self.without_kernel(), key=self._ranks.__getitem__, reverse=True):
            left[self.families[layer_id]].append(layer_id)
        for placement in (each for each in placements if each.kernel.calls > 1):
            wanted = placement.kernel.calls - len(placement.layers)
            for family in placement.families:
                while wanted > 0 and left[family]:
                    placement.guessed, wanted = True, wanted - 1
                    self._claim(placement, left[family].pop())

    def _fill_partitions(self, partitions: list[KernelMatch]) -> None:
        """A delegate ran whatever leads to its outputs and has no other kernel."""
        for placement in partitions:
            pending = [
                each for name in placement.kernel.names for each in self._by_name.get(name, ())
            ]
            placement.named = bool(pending)
            while pending:
                if (layer_id := pending.pop()) not in self.owners:
                    self._claim(placement, layer_id)
                    pending += self.sources(layer_id)

    def _fill_unnamed(self, partitions: list[KernelMatch]) -> None:
        """Parts that name no output ran all that is left. Which ran what is not known."""
        left = self.without_kernel()
        for placement in partitions:
            placement.guessed = True
            for layer_id in left:
                self._claim(placement, layer_id)

    def _absorb_fused(self) -> None:
        for placement in self.placements:  # a layer may have been lowered to other operators
            for layer_id in placement.layers:
                if self.families[layer_id] not in PRODUCTS:
                    self.owners.setdefault(layer_id, placement)
        ran_at = {placement: index for index, placement in enumerate(self.placements)}
        for layer_id, family in self.families.items():
            if layer_id in self.owners:
                continue
            hosts: list[LayerId] = []
            if family in TAILS:
                hosts = [each for each in self.sources(layer_id) if len(self.readers(each)) == 1]
            elif family == "pad":
                hosts = self.readers(layer_id)[:1]
            if kernels := [self.owners[each] for each in hosts if each in self.owners]:
                self._claim(max(kernels, key=ran_at.__getitem__), layer_id)

    def _gather_decoding(self) -> None:
        """In ONNX, a DetectionPostProcess is dozens of unnamed kernels."""
        ops = ((each, self.network[each].op) for each in self.owners)
        decoder = next((each for each, op in ops if isinstance(op, DetectionPostProcess)), None)
        for placement in self.placements:
            idle = not placement.layers and placement.families[0] not in PRODUCTS
            if decoder and idle and not placement.kernel.names:
                placement.guessed = True
                self._claim(placement, decoder)


class _Frontier:
    """The layers without a kernel that could run next: all products above them have run."""

    def __init__(self, kernels: KernelMap, ranks: Mapping[LayerId, int]) -> None:
        self._map, self._ranks = kernels, ranks
        self._open: defaultdict[str, list[tuple[int, LayerId]]] = defaultdict(list)
        self._waiting = {each: len(set(kernels.sources(each))) for each in kernels.families}
        self._passed: set[LayerId] = set()
        # Merged rows and delegates hide kernels, so that a product may never be seen to run.
        self._gated = all(
            each.kernel.calls == 1 and not each.kernel.partition for each in kernels.placements
        )
        self._admit([each for each, count in self._waiting.items() if not count])

    def nearest(self, families: tuple[str, ...], cursor: int) -> Iterator[LayerId]:
        """Those after the cursor in their order, then those before it, backwards."""
        ahead, behind = [], []
        for layers in (self._open[family] for family in families):
            split = bisect.bisect(layers, (cursor,))
            ahead += layers[split : split + _BRANCHES]
            behind += layers[max(0, split - _BRANCHES) : split]
        return (layer_id for _, layer_id in (*sorted(ahead), *sorted(behind, reverse=True)))

    def finish(self, layer_id: LayerId) -> None:
        layers, entry = self._open[self._map.families[layer_id]], (self._ranks[layer_id], layer_id)
        index = bisect.bisect_left(layers, entry)
        if layers[index : index + 1] == [entry]:
            del layers[index]
        self._admit(self._pass(layer_id))

    def _admit(self, pending: list[LayerId]) -> None:
        while pending:
            layer_id = pending.pop()
            family = self._map.families[layer_id]
            if layer_id not in self._map.owners:
                bisect.insort(self._open[family], (self._ranks[layer_id], layer_id))
            if family not in PRODUCTS or not self._gated:
                pending += self._pass(layer_id)

    def _pass(self, layer_id: LayerId) -> list[LayerId]:
        """The readers that waited only for this layer."""
        if layer_id in self._passed:
            return []
        self._passed.add(layer_id)
        readers = self._waiting.keys() & set(self._map.readers(layer_id))
        for reader in readers:
            self._waiting[reader] -= 1
        return [reader for reader in readers if not self._waiting[reader]]


def _running_order(network: Network, recording: Recording) -> dict[LayerId, int]:
    """Arm NN runs layers by their depth in the graph; the others follow the file."""
    layers: list[Layer] = list(network.order)
    if recording.runtime == "Arm NN":
        depths: dict[LayerId, int] = {}
        for layer in layers:
            above = max((depths.get(port.layer, 0) for port in layer.inputs if port), default=0)
            embedded = layer.id not in network.positions and not recording.constants_run
            depths[layer.id] = 0 if embedded or isinstance(layer.op, Input) else above + 1
        layers = sorted(network.layers.values(), key=lambda layer: depths[layer.id])
    return {layer.id: rank for rank, layer in enumerate(layers)}
