"""Train the embedded example, and write it to resources/ with a sample picture and its labels.

It segments discs, squares and triangles in synthetic pictures. Colour says nothing about the
class, so a pixel inside a shape can only be labelled from its distant outline: that is what the
dilated convolutions are for. Needs PyTorch besides Atrous: `pip install torch`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from atrous.engine import Session
from atrous.resources.scenes import LABELS, SIZE, draw_scene, random_scene
from atrous.schema import save
from atrous.schema.ir.builder import Builder
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.resize import Coordinates, Resize

# Input channels, output channels, stride and dilation of each inverted residual block.
BLOCKS = ((12, 16, 2, 1), (16, 32, 2, 1), (32, 32, 1, 2), (32, 32, 1, 4), (32, 32, 1, 1))
EXPANSION = 3


def signed(pixels):
    return (pixels.astype(np.float32) - 127.5) / 127.5


def batch(random, count):
    pixels, labels = map(np.stack, zip(*(random_scene(random) for _ in range(count)), strict=True))
    return torch.from_numpy(signed(pixels)).permute(0, 3, 1, 2), torch.from_numpy(labels).long()


class Unit(nn.Module):
    """A convolution with TensorFlow's `same` padding, batch normalization and perhaps a ReLU6."""

    def __init__(self, inputs, outputs, kernel=1, stride=1, dilation=1, groups=1, active=True):
        super().__init__()
        self.pads = NamedPadding.SAME.amounts(SIZE, (kernel - 1) * dilation + 1, stride) * 2
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, 0, dilation, groups, bias=False)
        self.norm, self.active = nn.BatchNorm2d(outputs), active

    def forward(self, x):
        y = self.norm(self.conv(nn.functional.pad(x, self.pads)))
        return nn.functional.relu6(y) if self.active else y

    def export(self, builder, x, name):
        conv = nn.utils.fuse_conv_bn_eval(self.conv, self.norm)
        kind, order = Convolution2d, (0, 2, 3, 1)
        if conv.groups > 1:
            kind, order = DepthwiseConvolution2d, (1, 2, 3, 0)
        weights = conv.weight.detach().numpy().transpose(order)
        y = builder.add(
            kind(conv.stride, conv.dilation, NamedPadding.SAME),
            x,
            builder.constant(weights, name=f"{name}/weights"),
            builder.constant(conv.bias.detach().numpy(), name=f"{name}/bias"),
            name=name,
        )
        relu6 = Activation(Function.BOUNDED_RELU, 6.0, 0.0)
        return builder.add(relu6, y, name=f"{name}/relu6") if self.active else y


class Block(nn.Sequential):
    def __init__(self, inputs, outputs, stride, dilation):
        wide = inputs * EXPANSION
        super().__init__(
            Unit(inputs, wide),
            Unit(wide, wide, 3, stride, dilation, groups=wide),
            Unit(wide, outputs, active=False),
        )
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x):
        return x + super().forward(x) if self.residual else super().forward(x)

    def export(self, builder, x, name):
        y = x
        for unit, part in zip(self, ("expand", "depthwise", "project"), strict=True):
            y = unit.export(builder, y, f"{name}/{part}")
        return builder.add(ElementwiseBinary(), x, y, name=f"{name}/add") if self.residual else y


class Segmenter(nn.Sequential):
    def __init__(self):
        super().__init__(
            Unit(3, BLOCKS[0][0], 3, stride=2),
            *(Block(*each) for each in BLOCKS),
            Unit(BLOCKS[-1][1], len(LABELS), active=False),
        )

    def forward(self, x):
        return nn.functional.interpolate(super().forward(x), (SIZE, SIZE), mode="bilinear")

    def network(self):
        builder = Builder()
        x = builder.input((1, SIZE, SIZE, 3), name="picture")
        names = ("stem", *(f"block{number + 1}" for number in range(len(BLOCKS))), "classify")
        for part, name in zip(self, names, strict=True):
            x = part.export(builder, x, name)
        upsample = Resize((SIZE, SIZE), coordinates=Coordinates.HALF_PIXEL)
        builder.output(builder.add(upsample, x, name="upsample"), name="scores")
        return builder.finish()


def train(random, steps):
    model = Segmenter().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
    for step in range(steps):
        pixels, labels = batch(random, 6)
        loss = nn.functional.cross_entropy(model(pixels), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return model.eval()


def accuracy(network, random, count=100):
    """The share of pixels that Atrous labels correctly in new pictures."""
    session = Session(network, "reference")
    scenes = (random_scene(random) for _ in range(count))
    hits = [session.run([signed(x)[None]])[0][0].argmax(-1) == labels for x, labels in scenes]
    return np.mean(hits)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "resources")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    network = train(random, options.steps).network()
    save(network, options.folder / "example.armnn", "23.08")
    sample, _ = draw_scene(
        np.random.default_rng(1), [(1, 34, 36, 22), (2, 94, 44, 26), (3, 58, 94, 29)]
    )
    Image.fromarray(sample).save(options.folder / "example.png", optimize=True)
    (options.folder / "example_labels.txt").write_text("\n".join(LABELS) + "\n")
    print(f"pixel accuracy: {accuracy(network, random):.1%}")


if __name__ == "__main__":
    main()
