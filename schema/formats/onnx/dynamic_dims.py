"""The inputs' shapes, and values to stand in for their dynamic dimensions."""

from collections.abc import Iterator, Sequence

from onnx import ValueInfoProto

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.formats.onnx.protos import Stored, stored_shape

# Sizes that networks are commonly built for, the likeliest first.
_IMAGE_SIZES = (224, 256, 320, 384, 512, 640, 299, 300, 416, 257, 513, 128, 112, 96, 64, 32, 28)
_LENGTHS = (128, 64, 256, 512, 1024, 3000, 16000)
_SMALL_SIZES = (32, 16, 8, 4, 3, 2, 1)


class DynamicDims:
    """The shapes of a model's inputs, with a name for each dynamic dimension."""

    def __init__(self, inputs: Sequence[ValueInfoProto]) -> None:
        self.unnamed: dict[str, str] = {}  # the names made up here, and what the file has
        self.shapes = {each.name: self._with_names(each) for each in inputs}

    @property
    def beyond_batch(self) -> bool:
        return any(isinstance(size, str) for shape in self.shapes.values() for size in shape[1:])

    def candidates(self) -> Iterator[dict[str, int]]:
        """Values to try. A batch is 1, an image has 3 channels or 1, and other sizes are equal."""
        images = any(len(shape) == 4 for shape in self.shapes.values())
        tried = []
        for size in (*(_IMAGE_SIZES if images else _LENGTHS), *_SMALL_SIZES):
            for channels in (3, 1):
                if (values := self._values(size, channels)) not in tried:
                    tried.append(values)
                    yield values

    def _values(self, size: int, channels: int) -> dict[str, int]:
        values: dict[str, int] = {}
        for shape in self.shapes.values():
            all_dynamic = len(shape) == 4 and all(isinstance(each, str) for each in shape[1:])
            for axis, name in enumerate(shape):
                if isinstance(name, str) and axis == 0:
                    values.setdefault(name, 1)
                elif isinstance(name, str):
                    values[name] = channels if all_dynamic and axis == 1 else size
        return values

    def _with_names(self, value: ValueInfoProto) -> Stored:
        """An input's shape. Dimensions with no name, or a repeated one, get one of their own."""
        shape = stored_shape(value.type)
        if shape is None:
            shape = ("",) * 4 if value.type.HasField("tensor_type") else ()
        if len(shape) > limits.MAX_RANK:
            raise ModelError(f"input '{value.name}' has more than {limits.MAX_RANK} axes")
        named = list(shape)
        for axis, size in enumerate(shape):
            if isinstance(size, bytes):
                raise ModelError(f"input '{value.name}' has a size whose name is not text")
            if isinstance(size, str) and (size in ("", "?", "None") or size in shape[:axis]):
                named[axis] = made_up = f"{value.name}_{axis}"
                self.unnamed[made_up] = size
        return tuple(named)
