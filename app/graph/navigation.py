"""Where the keys lead from a node."""

import numpy as np
from PySide6.QtCore import Qt

from atrous.app.graph.geometry import Geometry
from atrous.schema.drawing.drawing import ROW_PITCH
from atrous.schema.ir.graph import LayerId

_ROWS_IN_A_PAGE = 8
_DIRECTIONS = {
    Qt.Key.Key_Up: (0, -1),
    Qt.Key.Key_Down: (0, 1),
    Qt.Key.Key_Left: (-1, 0),
    Qt.Key.Key_Right: (1, 0),
}
_LEAPS = {
    Qt.Key.Key_PageUp: -_ROWS_IN_A_PAGE * ROW_PITCH,
    Qt.Key.Key_PageDown: _ROWS_IN_A_PAGE * ROW_PITCH,
}
KEYS = frozenset({*_DIRECTIONS, *_LEAPS, Qt.Key.Key_Home, Qt.Key.Key_End})


def destination(geometry: Geometry, node: LayerId, key: Qt.Key) -> LayerId:
    """Up and down follow the wires; left and right go to the nearest node on that side."""
    if key in (Qt.Key.Key_Home, Qt.Key.Key_End):
        heights = geometry.places[:, 1] * (1 if key == Qt.Key.Key_Home else -1)
        return geometry.nodes[int(np.lexsort((np.abs(geometry.places[:, 0]), heights))[0])]
    offsets = geometry.places - geometry.places[geometry.index[node]]
    if key in _LEAPS:
        return geometry.nodes[int(np.abs(offsets - [0, _LEAPS[key]]).sum(1).argmin())]
    across, down = _DIRECTIONS[key]
    diagram = geometry.drawing.diagram
    if down > 0:
        linked = [link.target for link in diagram.leaving[node]]
    else:
        linked = [link.source for link in diagram.arriving[node]] if down else []
    options = [geometry.index[each] for each in linked]
    options = options or np.flatnonzero(offsets @ [across, down] > 0).tolist()
    if not options:
        return node
    # A step off the line of travel counts for more than one along it.
    distances = np.abs(offsets[options]) @ ([1, 6] if across else [6, 1])
    return geometry.nodes[options[int(distances.argmin())]]
