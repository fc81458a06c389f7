"""What the corruption tests and the fuzzer share."""

import math
from contextlib import suppress

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, save
from atrous.schema.formats.armnn import write
from atrous.schema.formats.armnn.container import pack, unpack
from atrous.schema.formats.armnn.reader import parse
from atrous.schema.formats.armnn.records import SCHEMA, Connection, descriptor_table
from atrous.schema.formats.flatbuffer.schema import Scalar
from support.armnn_cases import CASES, build

_RUNNABLE_ELEMENTS = 10_000
_KINDS = [table.name.removesuffix("Layer") for table in SCHEMA.union("Layer").members.values()]
_KINDS = [kind for kind in _KINDS if kind not in ("Input", "Output")]


def seed_files(folder):
    """Small files that have, between them, nearly every layer type and both generations."""
    first_of_each_type = {case.split()[0]: case for case in reversed(CASES)}
    for name, case in first_of_each_type.items():
        for release, dtype in (("20.08", "u1"), ("23.08", "f4")):
            with suppress(ModelError):
                save(build(case, dtype)[0], folder / f"{name}-{release}.armnn", release)
    return sorted(folder.glob("*.armnn"))


def try_everything(data, folder):
    """Open, describe, save and run. Says whether it opened; only a ModelError may stop a step."""
    try:
        network = parse(data)
    except ModelError:
        return False
    for layer in network.listed:
        network.label(layer.id)
    sizes = [info.size for info in network.analysis.tensors.values()]
    is_small = max(sizes, default=0) <= _RUNNABLE_ELEMENTS
    for release in (None, "20.08", "23.08") if is_small else (None,):
        try:
            network.require_valid()
            write(network, folder / "saved.armnn", release)
        except ModelError:
            continue
        parse((folder / "saved.armnn").read_bytes()).require_valid()  # what we write, we read
    if is_small:
        with suppress(ModelError):
            Session(network, "reference").run(sample_inputs(network))
    return True


def with_nonsense(data, chance):
    """A well-formed file in which one layer says something absurd."""
    contents = unpack(data)
    record = chance.choice(contents.records)
    infos = [*record.outputs, *(tensor.info for tensor in record.tensors.values())]
    match chance.randrange(6):
        case 0 if record.kind not in ("Input", "Output"):
            record.kind = chance.choice(_KINDS)
            table = descriptor_table(record.kind)
            shared = {key: record.descriptor.get(key) for key in table.fields} if table else {}
            record.descriptor = {k: v for k, v in shared.items() if isinstance(v, bool)}
        case 1:
            connections = [
                *record.inputs,
                None,
                Connection(chance.randrange(len(contents.records)), 0),
            ]
            record.inputs = chance.choices(connections, k=chance.randrange(5))
        case 2 if record.outputs:
            record.outputs = record.outputs[:1] * chance.randrange(4)
        case 3 if record.tensors:
            del record.tensors[chance.choice(list(record.tensors))]
        case 4 if infos:
            _change_a_field(chance.choice(infos), SCHEMA.table("TensorInfo"), chance)
        case _ if record.kind not in ("Input", "Output") and record.descriptor:
            _change_a_field(record.descriptor, descriptor_table(record.kind), chance)
    return bytes(pack(contents.records, contents.release))


def _change_a_field(values, table, chance):
    field = chance.choice(list(table.fields.values()))
    if not isinstance(field.type, Scalar):
        values[field.name] = None
        return
    numbers = {"f": [0, -1, 1e-40, 3e38, math.inf, math.nan], "?": [0, 1], "b": range(13)}
    numbers |= {"I": [0, 1, 2, 3, 7, 2**20, 2**32 - 1], "i": [0, 1, -1, -9, 4, 2**31 - 1]}
    picks = chance.choices(numbers[field.type.packer.format[-1]], k=chance.randrange(1, 8))
    values[field.name] = picks[1:] if field.is_vector else picks[0]
