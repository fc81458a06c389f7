"""The tooltips of nodes and wires."""

from collections.abc import Iterator, Sequence
from html import escape

from atrous.app import units
from atrous.app.graph.colourings import weight_bytes_of
from atrous.app.graph.picture import Picture
from atrous.schema.analysis.receptive_field import receptive_fields
from atrous.schema.drawing.captions import one_line, own_name
from atrous.schema.drawing.diagram import Link
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.network import Network

_MOST_TENSORS = 6


def node_tip(picture: Picture, node: LayerId, problems: Sequence[Problem]) -> str:
    """The tooltip of a node."""
    network, diagram = picture.network, picture.geometry.diagram
    notes = "".join(f"<p>⚠ {escape(problem.message)}</p>" for problem in problems[:5])
    if node in diagram.closed:
        return block_tip(picture, diagram.closed[node]) + notes
    title, detail, name, tag = picture.caption(node)
    rows = [("Type", f"{title}  {detail}"), *([("Activation", tag)] if tag else [])]
    ports = network[diagram.result_of(node)].ports[:_MOST_TENSORS]
    rows += [("Output", str(network.info(port) or "unknown")) for port in ports]
    rows += _costs(picture, picture.layers_of(node), picture.seconds.get(node))
    if field := receptive_fields(network).get(node):
        rows.append(("Receptive field", str(field)))
    return units.tip(f"{name or title}  @{network.positions[node]}", rows) + notes


def block_tip(picture: Picture, name: str) -> str:
    """The tooltip of a block, open or closed."""
    network, outline = picture.network, picture.outline
    layers, kind = outline.members[name], outline.tree.blocks[name].kind
    rows = [("Layers", f"{len(layers):,}, from @{network.positions[layers[0]]}")]
    if others := len(outline.tree.kinds[kind]) - 1:
        rows.append(("Kind", f"{kind}: it has the same structure as {others:,} more"))
    inside = set(layers)
    crossing = [x for x in outline.whole.links if (x.source in inside) != (x.target in inside)]
    for title, enters in (("Input", True), ("Output", False)):
        ports = dict.fromkeys(x.port for x in crossing if (x.target in inside) == enters)
        rows += [(title, str(network.info(x) or "unknown")) for x in list(ports)[:_MOST_TENSORS]]
    rows += _costs(picture, layers, picture.block_seconds.get(name))
    return units.tip(one_line(name), rows)


def _costs(
    picture: Picture, layers: Sequence[LayerId], seconds: float | None
) -> Iterator[tuple[str, str]]:
    network, resolved = picture.network, picture.network.analysis.resolved
    if seconds:
        yield "Time", units.milliseconds(seconds * 1e3)
    if macs := sum(resolved[layer].macs for layer in layers if layer in resolved):
        yield "Work", units.macs(macs)
    if weights := sum(weight_bytes_of(network, layer) for layer in layers):
        yield "Weights", units.size(weights)


def wire_tip(network: Network, link: Link) -> str:
    """The tooltip of a wire."""
    info = network.info(link.port)
    rows = [("Tensor", f"{info}, {units.size(info.nbytes)}" if info else "unknown")]
    if info and info.quantization and info.quantization.axis is None:
        rows.append(("Scale", f"{info.quantization.scale:.6g}"))
        rows.append(("Zero point", str(info.quantization.zero_point)))
    slot = network[link.use.layer].op.slot(link.use.slot).name
    rows.append(("Into", f"'{slot}' of {one_line(network.label(link.use.layer))}"))
    return units.tip(one_line(own_name(network[link.port.layer])) or "Tensor", rows)
