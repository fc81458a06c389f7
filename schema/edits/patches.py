"""The result of an edit as text, which gives it again without the data that it was made from."""

import json

from atrous.schema.edits.clipboard import layer_record, read_operation, read_tensor
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, Port, new_layer_id
from atrous.schema.ir.lineage import inherit
from atrous.schema.ir.network import Network

_VERSION = 1


def format_patch(before: Network, after: Network) -> str:
    """All layers of ``after``. Those that ``before`` has are told by their places there."""
    old = {layer_id: place for place, layer_id in enumerate(before.layers)}
    places = {layer_id: place for place, layer_id in enumerate(after.layers)}
    records = []
    for layer in after.layers.values():
        was = before.layers.get(layer.id)
        record = layer_record(layer, places, with_operation=not (was and was.op is layer.op))
        records.append(record | {"was": old.get(layer.id)})
    return json.dumps({"atrous_patch": _VERSION, "base": len(old), "layers": records})


def apply_patch(before: Network, text: str) -> Network:
    """The network that ``format_patch`` was given, from the same or a reloaded ``before``."""
    old = list(before.layers.values())
    try:
        patch = json.loads(text)
        if patch["atrous_patch"] != _VERSION:
            raise ModelError("its result was stored by another version of Atrous")
        if patch["base"] != len(old):
            raise ModelError("its stored result is that of another network")
        records = patch["layers"]
        sources = [None if each["was"] is None else old[each["was"]] for each in records]
        ids = [was.id if was else new_layer_id() for was in sources]
        layers = [
            Layer(
                str(record["name"]),
                was.op if was and "values" not in record else read_operation(record),
                tuple(place and Port(ids[place[0]], place[1]) for place in record["inputs"]),
                tuple(map(read_tensor, record["outputs"])),
                was.origin if was else None,
                layer_id,
            )
            for record, was, layer_id in zip(records, sources, ids, strict=True)
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ModelError("its stored result is damaged") from None
    return inherit(before, Network.of(layers, before.source))
