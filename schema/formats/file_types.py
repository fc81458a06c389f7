"""What a file is, when it is not the model that its suffix promised."""

import re
from pathlib import Path

_MODELS = {
    "tflite": (rb"....TFL3", "a TFLite model"),
    "onnx": (rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]", "an ONNX model"),
    # No magic number: a root offset, then the root table's short vtable.
    "armnn": (rb"[\x0c-\x20]\0\0\0(ARMN|(\0\0){0,4}[\x0a\x0c]\0)", "an Arm NN model"),
}
_OTHERS = {
    rb"\Z": "it is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model: run `git lfs pull`",
    rb"PK\x03\x04": "it is a zip archive, not a model",
    rb"\x1f\x8b": "it is compressed with gzip: unpack it first",
    rb"(?i)\s*<(!doctype|html)": "it is a web page, not a model",
}


def explain_unreadable(path: Path, expected: str) -> str | None:
    with path.open("rb") as file:
        head = file.read(64)
    for pattern, explanation in _OTHERS.items():
        if re.match(pattern, head):
            return explanation
    for name, (pattern, description) in _MODELS.items():
        if re.match(pattern, head, re.DOTALL):
            wrong = f"it looks like {description}, with the wrong suffix: rename it to .{name}"
            return None if name == expected else wrong
    return None
