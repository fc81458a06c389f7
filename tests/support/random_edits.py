"""Seeded random steps, most of which apply to the network that they are drawn for."""

from atrous.schema.edits import (
    CutAfter,
    FoldPreprocessing,
    Replace,
    SetIoLayout,
    SetIoType,
    commands,
)
from atrous.schema.edits.clipboard import copy_layers
from atrous.schema.edits.palette import palette
from atrous.schema.edits.parameters import settings_of
from atrous.schema.edits.references import reference
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.geometry import Sliding

INSERTED = (
    *("Convolution2d", "DepthwiseConvolution2d", "TransposeConvolution2d", "FullyConnected"),
    *("ReLu", "ReLu6", "Sigmoid", "TanH", "LeakyReLu", "HardSwish", "Prelu", "Abs", "Softmax"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Mean", "Resize", "Pad", "Slice", "Reshape"),
    *("BatchNormalization", "Transpose", "SpaceToDepth", "Concat"),
)


def random_step(network, random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    def layer_of(kind=object):
        inner = [
            each for each in network.listed if not isinstance(each.op, Input | Output | Constant)
        ]
        return pick(*[each for each in inner if isinstance(each.op, kind)] or network.listed)

    def named(kind=object):
        return reference(network, layer_of(kind).id)

    def numbers(lowest, highest, count=2):
        return ",".join(map(str, random.integers(lowest, highest + 1, count)))

    def geometry():
        return pick(
            f"stride={numbers(1, 2)}",
            f"dilation={numbers(1, 3)}",
            f"padding={pick('same', 'valid', 'centred', numbers(0, 2, 4))}",
            f"layout={pick('NHWC', 'NCHW')}",
        )

    def input_shape():
        if not network.input_layers:
            return "1"
        layer = pick(*network.input_layers)
        sizes = (size + random.integers(-3, 9) if size > 8 else size for size in layer.op.shape)
        return f"{layer.name}={','.join(map(str, sizes))}"

    choices = [
        *[lambda: commands.SetParameters((named(Sliding),), (geometry(),))] * 5,
        *[lambda: commands.Insert(pick(*INSERTED), named())] * 4,
        *[lambda: commands.Remove((named(),))] * 2,
        *[lambda: commands.SetInputShapes((input_shape(),))] * 2,
        *[lambda: commands.SetOutputStride(pick(1, 2, 4, 8))] * 2,
        lambda: commands.SetParameters((named(Convolution),), (f"kernel={numbers(1, 4)}",)),
        lambda: commands.SetParameters((named(Convolution),), (f"bias={pick('on', 'off')}",)),
        lambda: commands.StrideToDilation(named(Sliding)),
        lambda: commands.ConvertLayout(pick("NHWC", "NCHW")),
        lambda: commands.Fold(),
        lambda: commands.Rename(named(), f"layer {random.integers(3)}"),
        lambda: commands.Connect(named(), named(), 0),
        lambda: commands.Duplicate((named(),)),
        lambda: commands.Paste(copy_layers(network, [layer_of().id]), named()),
        lambda: commands.MarkOutput(named()),
        lambda: commands.Extract(named(), named()),
        lambda: commands.Reinitialise((named(Convolution),)),
    ]
    return pick(*choices)()


def reckless_step(network, random):
    """Any layer type, connection or value, with no regard for whether it makes sense."""

    def pick(choices):
        return choices[random.integers(len(choices))]

    def named():
        return reference(network, pick(network.order).id)

    def setting():
        layer = pick(network.order)
        name, parameter = pick(list(settings_of(layer).items()) or [("none", None)])
        count = (
            (parameter.length or random.integers(1, 6)) if parameter and parameter.is_list else 1
        )
        numbers = ",".join(str(pick([-2, -1, 0, 1, 1, 2, 3, 4, 7])) for _ in range(count))
        value = pick([*parameter.choices, numbers]) if parameter else numbers
        return commands.SetParameters((reference(network, layer.id),), (f"{name}={value}",))

    choices = [
        *[setting] * 6,
        *[lambda: random_step(network, random)] * 6,
        *[lambda: commands.Insert(pick(list(palette())), named())] * 3,
        lambda: commands.Add(pick(list(palette())), pick(["", named()])),
        lambda: commands.Connect(named(), named(), int(random.integers(3))),
        lambda: commands.Disconnect(named(), int(random.integers(2))),
        lambda: commands.Remove((named(),)),
        lambda: commands.AcceptFixes(),
        lambda: Replace(pick(network.listed).op.type_name, pick(list(palette()))),
        lambda: CutAfter((named(), named())),
        lambda: SetIoLayout(pick(["NHWC", "NCHW"])),
        lambda: SetIoType(pick(["float32", "int8", "uint8"])),
        lambda: FoldPreprocessing(pick(["signed", "imagenet"])),
    ]
    return pick(choices)()
