"""A network, rewritten until the format holds it and, if one is asked for, a release runs it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.formats.armnn import quirks, type_rules, weights
from atrous.schema.formats.armnn.decompositions import decomposition
from atrous.schema.formats.armnn.export_ops import export_op
from atrous.schema.formats.armnn.operators import UnsupportedOperatorError
from atrous.schema.formats.armnn.origin import FileOrigin, origin_of
from atrous.schema.formats.armnn.records import NEW, NO_ARITHMETIC, OLD, WEIGHTS_AS_INPUTS, Target
from atrous.schema.formats.armnn.tensors import MAX_RANK, can_store
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind
from atrous.schema.ir.graph import Layer, LayerId, Tensor, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers, upstream
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.joining import Pad, Splitter
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Fill
from atrous.schema.passes.decompose import constants, types
from atrous.schema.passes.decompose.dynamic_dims import open_batches
from atrous.schema.passes.rewriter import Result, Rewriter, lower
from atrous.schema.tensors import BOOL, FLOAT32, INT32, INT64, TensorInfo

_NARROWER = {INT64: INT32, np.dtype(np.float64): FLOAT32}
_SMALL_CONSTANT = 1024  # elements


def prepare(original: Network, target: Target) -> tuple[Network, list[str]]:
    """The network to write, and what to tell the user. A refusal names the layer."""
    return _Preparation(original, target).run()


class _Preparation:
    def __init__(self, original: Network, target: Target) -> None:
        self._original, self._target = original, target
        self._title = f"Arm NN {target.release}"
        file = original.source and original.source.origin
        self._file = file if isinstance(file, FileOrigin) else None
        self._must_fold = _behind_embedded_weights(original, target)
        self._faults: defaultdict[str, dict[LayerId, None]] = defaultdict(dict)
        self._notes: list[str] = []
        self._folds_shapes = True  # off where that would leave an input without a reader

    def run(self) -> tuple[Network, list[str]]:
        network, notes = self._original, self._notes
        self._require_known_layers()
        if batches := open_batches(network, self._title):
            network = bind(network, dict.fromkeys(batches, 1), fix=True)
            network.require_valid()
            notes.append("The open batch size is fixed at 1.")
        if self._file is None:
            network = types.absorb_quantization(network)
        if self._target.strict:
            network = self._narrowed(network)
        lowered = self._lowered(network)
        if _unread_inputs(lowered) - _unread_inputs(network):
            self._folds_shapes = False
            lowered = self._lowered(network)
        network = lowered
        unread = _unread_inputs(network)
        notes += [
            f"Arm NN drops {self._original.label(layer.id)}, which no output needs: do not feed it."
            for layer in network.input_layers
            if layer.id in unread
        ]
        if self._target.release == OLD:
            network = self._with_safe_outputs(network)
        self._require_storable_ends(network)
        if self._file is None and any(not each.shape for each in network.inputs + network.outputs):
            notes.append("A scalar input or output has shape [1].")
        if not self._target.strict:
            self._note_constants(network)
        return network, notes + self._warnings()

    def _lowered(self, network: Network, keep: Collection[LayerId] = ()) -> Network:
        return lower(network, self._rule, self._title, keep=keep, named_in=self._original)

    def _rule(self, rewriter: Rewriter) -> Result | None:
        layer_id, release = rewriter.layer.id, self._target.release
        was = self._original.layers.get(layer_id)
        # What is our own invention has no spelling to be faithful to.
        strict = self._target.strict or was is None or was.op is not rewriter.layer.op
        if self._folds(rewriter, strict):
            return constants.folded(rewriter)
        if rewrite := decomposition(rewriter):
            return rewrite(rewriter)
        try:
            export_op(rewriter.layer, rewriter.network.analysis.resolved[layer_id], self._target)
        except UnsupportedOperatorError as error:
            rewriter.refuse(str(error))
        defect = quirks.in_function(rewriter, release) or type_rules.in_types(rewriter, release)
        if not strict and (defect := defect or quirks.in_encoding(rewriter, release)):
            self._faults[f"{self._title} {defect.fault}"][layer_id] = None
        if defect is None or not strict:
            return None
        if defect.workaround is None:
            rewriter.refuse(f"that release {defect.fault}")
        return defect.workaround(rewriter)

    def _folds(self, rewriter: Rewriter, strict: bool) -> bool:
        if not (constants.is_foldable if self._folds_shapes else constants.reads_constants)(
            rewriter
        ):
            return False
        if rewriter.layer.id in self._must_fold:
            return True
        is_ours = rewriter.layer.id not in self._original.layers
        if not strict or (
            origin_of(rewriter.layer) and (not is_ours or isinstance(rewriter.op, Fill))
        ):
            return False
        if isinstance(rewriter.op, Dequantize) and rewriter.info().size >= _SMALL_CONSTANT:
            return self._target.release == OLD or not type_rules.reads_back(rewriter.info())
        given = sum(info.size for info in rewriter.inputs if info)
        return is_ours or sum(info.size for info in rewriter.outputs) <= max(given, _SMALL_CONSTANT)

    def _refusal(self, layer_id: LayerId, reason: str) -> ModelError:
        label = self._original.label(layer_id)
        return ModelError(f"{label} cannot be written as {self._title}: {reason}")

    def _require_known_layers(self) -> None:
        network = self._original
        for problem in network.analysis.problems:
            layer = network[problem.layer]
            if not isinstance(layer.op, Opaque):
                raise self._refusal(layer.id, problem.message)
            stays = self._file and self._file.release == self._target.release
            if not origin_of(layer) or not (stays or layer.op.kind in NO_ARITHMETIC):
                raise self._refusal(layer.id, "it is unsupported, and so cannot be translated")

    def _narrowed(self, network: Network) -> Network:
        """Arm NN computes in 32 bits. Only an ArgMinMax of 23.08 can give an int64 output."""
        builder = Builder(network)
        for port, info in network.analysis.tensors.items():
            layer = builder[port.layer]
            if info.dtype not in _NARROWER or isinstance(layer.op, Input | Opaque):
                continue
            ends = [use for use in builder.uses(port) if isinstance(builder[use.layer].op, Output)]
            if ends and not isinstance(layer.op, ArgMinMax):
                raise self._refusal(
                    layer.id, f"that release cannot give its result as {info.dtype}"
                )
            if len(ends) == len(builder.uses(port)) > 0:
                continue
            if ends:
                wide = builder.add(
                    layer.op, *layer.inputs, name=layer.name, tensor=layer.outputs[0]
                )
                for use in ends:
                    builder.connect(use, wide)
            builder.put(_narrowed_layer(layer, port.output, info))
        narrowed = builder.finish()
        for problem in narrowed.analysis.problems:
            if not problem.warning:
                raise self._refusal(problem.layer, f"in 32 bits, {problem.message}")
        return narrowed

    def _with_safe_outputs(self, network: Network) -> Network:
        """20.08 looks up the n-th output's type in the n-th output slot of its source."""
        crashing = _outputs_that_crash(network)
        if crashing and not self._target.strict:
            fault = "crashes on an output whose source has fewer output slots than its place"
            self._faults[f"{self._title} {fault}"].update(dict.fromkeys(crashing))
        if not crashing or not self._target.strict:
            return network
        unsplittable = [
            each.layer for each in network.outputs if each.dtype in (None, BOOL, INT32, INT64)
        ]
        if len(unsplittable) > 1:
            reason = "that release can give only one output of integers or Booleans"
            raise self._refusal(unsplittable[1], reason)
        if unsplittable and unsplittable[0] in crashing:
            network = _as_first_output(network, unsplittable[0])
            label = self._original.label(unsplittable[0])
            self._notes.append(
                f"The output {label} now comes first, the only place where {self._title} takes "
                "its type. Binding ids are unchanged."
            )
        builder = Builder(network)
        splitters = [
            _route_through_splitter(builder, network, network[layer_id], place)
            for layer_id, place in _outputs_that_crash(network).items()
        ]
        return self._lowered(builder.finish(), keep={*splitters, *network.layers})

    def _require_storable_ends(self, network: Network) -> None:
        for layer in (*network.input_layers, *network.output_layers):
            info = network.info(layer.input(0) or layer.port())
            if info and (info.rank > MAX_RANK or not info.size or not can_store(info)):
                raise self._refusal(layer.id, f"the format cannot hold a tensor of {info}")
            if info and info.dtype == INT64 and self._target == (OLD, True):
                raise self._refusal(layer.id, "that release has no int64")

    def _note_constants(self, network: Network) -> None:
        """23.08 reads an older file, unless that has a Constant layer."""
        if self._target.release == NEW:
            return
        for layer in network.listed:
            if isinstance(layer.op, Constant):
                self._faults[f"Arm NN {NEW} misreads Constant layers in a {OLD} file"][layer.id] = (
                    None
                )

    def _warnings(self) -> list[str]:
        notes = []
        for fault, layers in self._faults.items():
            first, *others = layers
            more = f" and {len(others)} more" if others else ""
            notes.append(
                f"{fault}: {self._original.label(first)}{more}. "
                "Saving for that release steps around this where it can."
            )
        return notes


def _behind_embedded_weights(network: Network, target: Target) -> set[LayerId]:
    """The layers that compute, from constants alone, weights that have to be plain constants."""
    sources = []
    for layer in network.order:
        op = layer.op
        is_planar = isinstance(op, Convolution2d) and op.layout.channels_first
        embeds = target.strict and (target.release == OLD or is_planar)
        if embeds or op.type_name not in WEIGHTS_AS_INPUTS:
            sources += [
                port.layer for slot in weights.embeddable(op) if (port := layer.input(slot))
            ]
    computed = [each for each in sources if not isinstance(network[each].op, Constant)]
    return upstream(network, computed) & constant_layers(network) if computed else set()


def _unread_inputs(network: Network) -> set[LayerId]:
    needed = upstream(network, (layer.id for layer in network.output_layers))
    origins = filter(None, map(origin_of, network.layers.values()))
    needed |= {origin.shape_source.layer for origin in origins if origin.shape_source}
    return {layer.id for layer in network.input_layers} - needed


def _narrowed_layer(layer: Layer, output: int, info: TensorInfo) -> Layer:
    op, dtype, outputs = layer.op, _NARROWER[info.dtype], list(layer.outputs)
    if isinstance(op, Constant):
        bounds = np.iinfo(dtype) if dtype == INT32 else np.finfo(dtype)
        op = replace(op, value=np.asarray(op.value.clip(bounds.min, bounds.max), dtype))
    outputs[output] = replace(outputs[output], dtype=dtype)
    return replace(layer, op=op, outputs=tuple(outputs))


def _outputs_that_crash(network: Network) -> dict[LayerId, int]:
    return {
        layer.id: place
        for place, layer in enumerate(network.output_layers)
        if (port := layer.input(0)) and len(network[port.layer].outputs) <= place
    }


def _as_first_output(network: Network, layer_id: LayerId) -> Network:
    outputs = iter(sorted(network.output_layers, key=lambda layer: layer.id != layer_id))
    stored = network.layers.values()
    layers = (next(outputs) if isinstance(layer.op, Output) else layer for layer in stored)
    return Network.of(layers, network.source)


def _route_through_splitter(
    builder: Builder, network: Network, output: Layer, place: int
) -> LayerId:
    """Pad the tensor with ``place`` thin slices and split them off, so that it is in that slot."""
    port = output.input(0)
    info = network.info(port)
    assert info
    shape = info.shape or (1,)
    # Unread outputs share memory with the wanted one, so they must be filled before it.
    axis, name = next((axis for axis, size in enumerate(shape) if size > 1), 0), output.name
    if not info.shape:
        port = builder.add(Reshape(shape), port, name=f"{name}/Reshape", before=output.id)
    pads = tuple(place if each == 2 * axis else 0 for each in range(2 * len(shape)))
    padded = builder.add(Pad(pads), port, name=f"{name}/Pad", before=output.id)
    op = Splitter(axis, (*[1] * place, shape[axis]), place + 1)
    splitter = Layer(f"{name}/Splitter", op, (padded,), (Tensor(),) * (place + 1))
    builder.connect(Use(output.id, 0), builder.put(splitter, before=output.id).port(place))
    return splitter.id
