"""Computing ahead of time what depends on constants alone."""

from atrous.schema.formats.lowering.site import Site
from atrous.schema.graph import Port
from atrous.schema.layers.boundary import Constant
from atrous.schema.tensors import Array


def stored_value(site: Site, slot: int) -> Array | None:
    """The values in a slot, if a Constant feeds it, or a layer that has just become one."""
    port = site.layer.input(slot)
    op = site.draft[port.layer].op if port else None
    return op.value if isinstance(op, Constant) else None


def reads_constants(site: Site) -> bool:
    given = (slot for slot, info in enumerate(site.inputs) if info)
    return all(stored_value(site, slot) is not None for slot in given)


def is_foldable(site: Site) -> bool:
    """Also where the results follow from shapes, which must then be final."""
    return all(info.value is not None for info in site.outputs) or reads_constants(site)


def folded(site: Site) -> Port | list[Port]:
    values = [info.value for info in site.outputs if info.value is not None]
    if len(values) < len(site.outputs):
        resolved = site.network.analysis.resolved[site.layer.id]
        values = resolved.evaluate([stored_value(site, slot) for slot in range(len(site.inputs))])
    pairs = zip(values, site.outputs, strict=True)
    ports = [site.constant(value, info.quantization) for value, info in pairs]
    return ports[0] if len(ports) == 1 else ports
