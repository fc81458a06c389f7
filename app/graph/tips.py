"""The tooltips of nodes and wires."""

from collections.abc import Sequence
from html import escape

from atrous.app import units
from atrous.app.graph.colourings import weight_bytes_of
from atrous.app.graph.picture import Picture
from atrous.schema.analysis.receptive_field import receptive_fields
from atrous.schema.drawing.captions import caption, one_line, own_name
from atrous.schema.drawing.diagram import Link
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.network import Network


def node_tip(picture: Picture, node: LayerId, problems: Sequence[Problem]) -> str:
    """The tooltip of a node."""
    network = picture.network
    title, detail, name = caption(network, node)
    resolved, field = network.analysis.resolved.get(node), receptive_fields(network).get(node)
    rows = [("Type", f"{title}  {detail}")]
    rows += [("Output", str(network.info(port) or "unknown")) for port in network[node].ports[:6]]
    if seconds := picture.seconds.get(node):
        share = seconds / sum(picture.seconds.values())
        rows.append(("Time", f"{units.milliseconds(seconds * 1e3)}, {share:.1%} of all layers"))
    if resolved and resolved.macs:
        rows.append(("Work", units.macs(resolved.macs)))
    if weights := weight_bytes_of(network, node):
        rows.append(("Weights", units.size(weights)))
    if field:
        rows.append(("Receptive field", str(field)))
    heading = f"{name or title}  @{network.positions[node]}"
    notes = "".join(f"<p>⚠ {escape(problem.message)}</p>" for problem in problems[:5])
    return units.tip(heading, rows) + notes


def wire_tip(network: Network, link: Link) -> str:
    """The tooltip of a wire."""
    info = network.info(link.port)
    rows = [("Tensor", f"{info}, {units.size(info.nbytes)}" if info else "unknown")]
    if info and info.quantization and info.quantization.axis is None:
        rows.append(("Scale", f"{info.quantization.scale:.6g}"))
        rows.append(("Zero point", str(info.quantization.zero_point)))
    slot = network[link.target].op.slot(link.use.slot).name
    rows.append(("Into", f"'{slot}' of {one_line(network.label(link.target))}"))
    return units.tip(one_line(own_name(network[link.source])) or "Tensor", rows)
