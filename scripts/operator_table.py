"""Writes docs/layers.md from the layer declarations."""

import inspect
from pathlib import Path

from atrous.schema.layers import catalogue
from atrous.schema.layers.operation import Role
from atrous.schema.layers.parameters import Parameter, format_value, parameters_of
from atrous.schema.layers.traits import Category

PAGE = Path(__file__).parents[1] / "docs" / "layers.md"
HEAD = """# Layers

`scripts/operator_table.py` generates this page from the declarations in `schema/layers/`.
Every parameter can be set in the inspector and with `--set`; defaults are in brackets. An input
marked `?` is optional. The pages on [Arm NN](armnn.md), [TFLite](tflite.md) and [ONNX](onnx.md) say
which of their operators become which layers.
"""


def describe(parameter: Parameter) -> str:
    choices = f": {', '.join(parameter.choices)}" if parameter.choices else ""
    return f"`{parameter.name}` ({format_value(parameter.default) or 'none'}){choices}"


def page() -> str:
    lines, category = [HEAD.rstrip()], None
    by_category = sorted(catalogue().items(), key=lambda each: [*Category].index(each[1].category))
    for name, kind in by_category:
        if kind.category is not category:
            category = kind.category
            lines += [f"\n## {category}\n", "| Layer | What it does | Inputs | Parameters |"]
            lines.append("| --- | --- | --- | --- |")
        summary = " ".join((inspect.getdoc(kind) or "").replace("``", "`").split())
        slots = [
            slot.name + "?" * slot.optional for slot in kind.slots if slot.role is not Role.DYNAMIC
        ]
        inputs = ", ".join(slots) + ", …" * kind.variadic
        parameters = "; ".join(map(describe, parameters_of(kind).values()))
        cells = (name, summary.replace("|", r"\|"), inputs, parameters)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
