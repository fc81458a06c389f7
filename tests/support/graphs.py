"""Networks with the outlines of well-known families, at any size, for layout and drawing."""

from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.joining import Concat
from support.networks import SeededBuilder

CHANNELS = 4


class _Family(SeededBuilder):
    def __init__(self):
        super().__init__()
        self.count = 0
        self.x = self.input((1, 16, 16, CHANNELS), name="input")

    def named(self, op, *inputs):
        self.count += 1
        return self.add(op, *inputs, name=f"layer{self.count}")

    def layer(self, x, inputs=CHANNELS):
        weights = self.weights(CHANNELS, 3, 3, inputs, fan_in=9 * inputs)
        return self.named(Convolution2d(padding=NamedPadding.SAME), x, weights)

    def join(self, ports):
        return self.layer(self.named(Concat(axis=3), *ports), CHANNELS * len(ports))


def residual(layers):
    net = _Family()
    while net.count < layers:
        net.x = net.named(ElementwiseBinary(), net.x, net.layer(net.layer(net.x)))
    return net.returning(net.x)


def inception(layers):
    net = _Family()
    while net.count < layers:
        branches = []
        for depth in (1, 2, 3, 2):
            branches.append(net.x)
            for _ in range(depth):
                branches[-1] = net.layer(branches[-1])
        net.x = net.join(branches)
    return net.returning(net.x)


def unet(layers):
    net, skips = _Family(), []
    for _ in range(layers // 4):
        skips.append(net.layer(net.x))
        net.x = net.layer(skips[-1])
    for skip in reversed(skips):
        net.x = net.join([net.x, skip])
    return net.returning(net.x)


def dense(layers):
    net = _Family()
    while net.count < layers:
        block = [net.x]
        for _ in range(12):
            block.append(net.join(block))
        net.x = block[-1]
    return net.returning(net.x)


FAMILIES = {each.__name__: each for each in (residual, inception, unet, dense)}


def staged(stages=3, units=4, name="stage{}/unit{}/{}".format):
    """A stem, then stages of a strided convolution and residual units, named by scope."""
    net = SeededBuilder()
    x = net.conv(net.input((1, 32, 32, 3), name="input"), 3, CHANNELS, name="stem")
    for stage in range(stages):
        x = net.conv(x, CHANNELS, CHANNELS, name=name(stage, "s", "down"), stride=(2, 2))
        for unit in range(units):
            y = net.conv(x, CHANNELS, 8 + unit, 1, name=name(stage, unit, "expand"))
            y = net.relu6(y, name(stage, unit, "relu"))
            y = net.depthwise(y, 8 + unit, name=name(stage, unit, "depthwise"))
            y = net.conv(y, 8 + unit, CHANNELS, 1, name=name(stage, unit, "project"))
            x = net.add(ElementwiseBinary(), x, y, name=name(stage, unit, "add"))
    return net.returning(x)
