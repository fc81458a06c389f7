"""What the corruption tests and the fuzzer share."""

from contextlib import suppress

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, save
from atrous.schema.formats.armnn import write
from atrous.schema.formats.armnn.reader import parse
from support.armnn_cases import CASES, build

_RUNNABLE_ELEMENTS = 10_000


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
    with suppress(ModelError):
        network.require_valid()
        write(network, folder / "saved.armnn", None)
        parse((folder / "saved.armnn").read_bytes()).require_valid()
    if max(sizes, default=0) <= _RUNNABLE_ELEMENTS:
        with suppress(ModelError):
            Session(network, "reference").run(sample_inputs(network))
    return True
