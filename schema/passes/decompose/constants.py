"""Computing ahead of time what depends on constants alone."""

from atrous.schema.ir.graph import Port
from atrous.schema.layers.boundary import Constant
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import Array


def stored_value(rewriter: Rewriter, slot: int) -> Array | None:
    """The values in a slot, if a Constant feeds it, or a layer that has just become one."""
    port = rewriter.layer.input(slot)
    op = rewriter.builder[port.layer].op if port else None
    return op.value if isinstance(op, Constant) else None


def reads_constants(rewriter: Rewriter) -> bool:
    given = (slot for slot, info in enumerate(rewriter.inputs) if info)
    return all(stored_value(rewriter, slot) is not None for slot in given)


def is_foldable(rewriter: Rewriter) -> bool:
    """Also where the results follow from shapes, which must then be final."""
    return all(info.value is not None for info in rewriter.outputs) or reads_constants(rewriter)


def folded(rewriter: Rewriter) -> Port | list[Port]:
    values = [info.value for info in rewriter.outputs if info.value is not None]
    if len(values) < len(rewriter.outputs):
        resolved = rewriter.network.analysis.resolved[rewriter.layer.id]
        values = resolved.evaluate(
            [stored_value(rewriter, slot) for slot in range(len(rewriter.inputs))]
        )
    pairs = zip(values, rewriter.outputs, strict=True)
    ports = [rewriter.constant(value, info.quantization) for value, info in pairs]
    return ports[0] if len(ports) == 1 else ports
