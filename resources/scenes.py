"""The generated pictures that the example segments: discs, squares and triangles."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

SIZE = 128
LABELS = ("background", "disc", "square", "triangle")
_CORNERS = (48, 4, 3)

Place = tuple[int, float, float, float]  # a shape's label, x, y and radius
Scene = tuple[NDArray[np.uint8], NDArray[np.uint8]]  # a picture, and each pixel's label


def draw_scene(random: np.random.Generator, places: Iterable[Place]) -> Scene:
    """A scene with these shapes, in random colours and at random angles."""
    fine = 2 * SIZE  # drawn large and then reduced, for smooth edges
    corners = random.integers(0, 110, (3, 3, 3), np.uint8)
    picture = Image.fromarray(corners).resize((fine, fine), Image.Resampling.BICUBIC)
    labels = Image.new("L", (fine, fine))
    for label, x, y, radius in places:
        colour = random.integers(40, 256, 3)
        colour[random.integers(3)] = random.integers(190, 256)
        circle, turn = (2 * x, 2 * y, 2 * radius), random.uniform(0, 360)
        for image, fill in ((picture, tuple(colour.tolist())), (labels, label)):
            ImageDraw.Draw(image).regular_polygon(circle, _CORNERS[label - 1], turn, fill)
    pixels = np.asarray(picture.reduce(2)) + random.normal(0, 3, (SIZE, SIZE, 3))
    return pixels.clip(0, 255).astype(np.uint8), np.asarray(labels)[::2, ::2]


def random_scene(random: np.random.Generator) -> Scene:
    """A scene with a few shapes that hardly overlap."""
    places: list[Place] = []
    for _ in range(8):
        label = int(random.integers(1, len(LABELS)))
        radius = random.uniform(14, 24) * (1 + 0.15 * (label - 1))
        x, y = random.uniform(0.7 * radius, SIZE - 0.7 * radius, 2)
        if all(math.dist((x, y), other[1:3]) > 0.9 * (radius + other[3]) for other in places):
            places.append((label, x, y, radius))
    return draw_scene(random, places)
