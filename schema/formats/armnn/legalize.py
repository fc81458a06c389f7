"""Legalization: a network rewritten until the format holds it and, if asked, a release runs it."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from atrous.schema.formats.armnn import bindings, quirks, type_rules, weights
from atrous.schema.formats.armnn.decompositions import decomposition
from atrous.schema.formats.armnn.export_ops import export_op
from atrous.schema.formats.armnn.narrowing import narrow
from atrous.schema.formats.armnn.origin import Adapter, file_origin, origin_of
from atrous.schema.formats.armnn.records import NEW, NO_ARITHMETIC, OLD, WEIGHTS_AS_INPUTS, Target
from atrous.schema.formats.armnn.tensors import is_plain_narrow
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers, stored_constant, upstream
from atrous.schema.layers.boundary import Constant, Opaque
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.conversion import Cast, Dequantize
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.shapes import Fill
from atrous.schema.layers.traits import ScaleRule
from atrous.schema.layers.variables import Stateful
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.constants import folded, is_foldable
from atrous.schema.passes.decompose import types
from atrous.schema.passes.inlining import WHY_NOT_INLINED, Inlining, has_control_flow
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter

_SMALL_CONSTANT = 1024  # elements


def target_of(network: Network, release: str | None) -> Target:
    """What to write for. Without a release, a network from an .armnn file is saved faithfully."""
    if release is None and (file := file_origin(network)):
        return Target(file.release, strict=False)
    return Target(release or NEW, strict=True)


def legalize(network: Network, release: str | None = None) -> Legalization:
    """The network as it would be written for a release, with every refusal and note."""
    legal = _ArmnnLegalization(network, release, folds_shapes=True).run()
    if bindings.unread_inputs(legal.network) - bindings.unread_inputs(network):
        # Arm NN would drop an input of which only the shape is read.
        return _ArmnnLegalization(network, release, folds_shapes=False).run()
    return legal


class _ArmnnLegalization(Legalization):
    def __init__(self, original: Network, release: str | None, *, folds_shapes: bool) -> None:
        self._for = target_of(original, release)
        super().__init__(original, f"Arm NN {self._for.release}")
        self._file, self._folds_shapes = file_origin(original), folds_shapes
        self._must_fold = _behind_embedded_weights(original, self._for)
        # What a faithful save leaves as it is, with the layers that will meet it.
        self._quirks: defaultdict[str, dict[LayerId, None]] = defaultdict(dict)

    def run(self) -> Legalization:
        release, strict = self._for
        self._note_generation()
        self._refuse_unknown_layers()
        if not bindings.fix_batch(self):
            return self
        self._inline()
        if self._file is None:
            self.network = types.absorb_quantization(self.network)
        clipped = narrow(self, release) if strict else []
        self.apply(self._rule)
        self.notes += [
            f"The values of {self.label(each)} do not fit in 32 bits, and are clipped."
            for each in clipped
            if each in self.network.layers
        ]
        self._note_overflows()
        bindings.note_unread_inputs(self)
        if release == OLD and strict:
            earlier = self.network.layers
            splitters = bindings.give_outputs_their_slots(self)
            self.apply(self._rule, keep={*splitters, *earlier})
        bindings.refuse_unstorable(self)
        self._refuse_unknown_shapes()
        ends = self.network.inputs + self.network.outputs
        if self._file is None and any(not each.shape for each in ends):
            self.notes.append("A scalar input or output has shape [1].")
        widened = [each for each in self._must_fold if self.original[each].op == Dequantize()]
        if widened and not strict:
            self.notes.append(
                f"{len(widened)} compressed weights and biases are stored as float32, "
                "since Arm NN needs plain constants there."
            )
        if not strict:
            self._note_quirks()
        return self

    def _rule(self, rw: Rewriter) -> Result | None:
        layer, release = rw.layer, self._for.release
        was = self.original.layers.get(layer.id)
        # Only a layer that the network came with has an encoding to be faithful to.
        strict = self._for.strict or was is None or was.op is not layer.op or _is_recoded(rw)
        if self._folds(rw, strict):
            return folded(rw)
        if rewrite := decomposition(rw):
            return rewrite(rw)
        export_op(layer, rw.resolved, self._for)  # it refuses what has no descriptor
        quirk = quirks.in_function(rw, release) or type_rules.in_types(rw, release)
        if not strict and (quirk := quirk or quirks.in_encoding(rw, release)):
            self._quirks[f"{self.target} {quirk.fault}"][layer.id] = None
        if quirk is None or not strict:
            return None
        if quirk.workaround is None:
            rw.refuse(f"that release {quirk.fault}")
        return quirk.workaround(rw)

    def _folds(self, rw: Rewriter, strict: bool) -> bool:
        """Whether to write the layer's results in its place."""
        if not is_foldable(rw, from_shapes=self._folds_shapes):
            return False
        if rw.layer.id in self._must_fold:
            return True
        is_added = rw.layer.id not in self.original.layers
        is_stored = origin_of(rw.layer) and (not is_added or isinstance(rw.op, Fill))
        if is_stored or not strict:
            return False
        if isinstance(rw.op, Dequantize) and rw.info().size >= _SMALL_CONSTANT:
            return self._for.release == OLD or not type_rules.reads_back(rw.info())
        given = sum(info.size for info in rw.inputs if info)
        made = sum(info.size for info in rw.outputs)
        return is_added or made <= max(given, _SMALL_CONSTANT)

    def _note_generation(self) -> None:
        if self._file:
            self.notes += self._file.notes
            generation, release = self._file.generation, self._file.release
            if generation != release and not self._for.strict:
                self.notes.append(f"The Arm NN {generation} file was saved as {release}.")

    def _inline(self) -> None:
        if has_control_flow(self.network):
            self.apply(Inlining(final=True))
        for layer in self.network.order:
            if isinstance(layer.op, ControlFlow):
                self.refuse(layer.id, f"Arm NN has no control flow, and {WHY_NOT_INLINED}")
            elif isinstance(layer.op, Stateful):
                self.refuse(layer.id, "Arm NN has no state that lasts between runs")

    def _refuse_unknown_layers(self) -> None:
        same_release = self._file and self._file.release == self._for.release
        for problem in self.original.analysis.problems:
            layer = self.original[problem.layer]
            if not isinstance(layer.op, Opaque):
                self.refuse(layer.id, problem.message)
            elif not origin_of(layer) or not (same_release or layer.op.kind in NO_ARITHMETIC):
                self.refuse(layer.id, "it is unsupported, and so cannot be translated")

    def _refuse_unknown_shapes(self) -> None:
        """Refuse the first layer behind an opaque one whose shapes the file does not give."""
        for layer in self.network.order:
            is_known = self.network.resolved(layer.id) or isinstance(layer.op, Opaque)
            if not (is_known or self.refusals):
                self.refuse(layer.id, "its shapes are not known")

    def _note_quirks(self) -> None:
        if self._for.release == OLD:
            crashing = bindings.outputs_without_slots(self.network)
            fault = "crashes on an output whose source has fewer output slots than its place"
            self._quirks[f"{self.target} {fault}"].update(dict.fromkeys(crashing))
            constants = (each.id for each in self.network.listed if isinstance(each.op, Constant))
            fault = f"Arm NN {NEW} misreads Constant layers in a {OLD} file"
            self._quirks[fault].update(dict.fromkeys(constants))
        for fault, layers in self._quirks.items():
            if layers:
                self.notes.append(
                    f"{fault}: {self._labels(layers)}. "
                    "Saving for that release works around this where it can."
                )

    def _note_overflows(self) -> None:
        if layers := [
            layer_id
            for layer_id, resolved in self.original.analysis.resolved.items()
            if _may_overflow(resolved)
        ]:
            self.notes.append(
                "In Arm NN, an 8- or 16-bit integer that overflows is clamped and does not wrap: "
                f"{self._labels(layers)}."
            )

    def _labels(self, layers: Iterable[LayerId]) -> str:
        first, *others = dict.fromkeys(map(self.source_of, layers))
        return f"{self.label(first)} and {len(others)} more" if others else self.label(first)


def _is_recoded(rw: Rewriter) -> bool:
    """Whether an edit has quantized the layer's weights, or made it to widen such weights."""
    slot = 1 if isinstance(rw.op, Weighted) else 0 if isinstance(rw.op, Dequantize) else None
    constant = None if slot is None else stored_constant(rw.builder, rw.layer.input(slot))
    return bool(constant and constant.origin is None and constant.outputs[0].quantization)


def _may_overflow(resolved: Resolved) -> bool:
    """Whether the layer computes plain narrow integers, or casts other integers to them."""
    if not any(map(is_plain_narrow, resolved.outputs)):
        return False
    if isinstance(resolved.op, Cast) and (x := resolved.inputs[0]):
        return x.dtype.kind in "iu" and not np.can_cast(x.dtype, resolved.outputs[0].dtype)
    return resolved.op.scale_rule is ScaleRule.FREE


def _behind_embedded_weights(network: Network, target: Target) -> set[LayerId]:
    """The layers that compute, from constants alone, weights that have to be plain constants."""
    sources = []
    for layer in network.order:
        op = layer.op
        is_planar = isinstance(op, Convolution2d) and op.layout.channels_first
        embeds = target.strict and (target.release == OLD or is_planar)
        embeds |= is_planar and _would_transpose_weights(network, layer)
        if embeds or op.type_name not in WEIGHTS_AS_INPUTS:
            sources += [
                port.layer for slot in weights.embeddable(op) if (port := layer.input(slot))
            ]
    computed = [each for each in sources if not isinstance(network[each].op, Constant)]
    return upstream(network, computed) & constant_layers(network) if computed else set()


def _would_transpose_weights(network: Network, layer: Layer) -> bool:
    """Whether an edit made a convolution NCHW whose weights are computed, as float16 ones are.

    Arm NN 23.08 takes them in that layout only as a plain constant, or behind a Transpose.
    """
    source = network[port.layer] if (port := layer.input(1)) else None
    if source is None or isinstance(source.op, Constant):
        return False
    return source.origin is not Adapter.WEIGHT_ORDER
