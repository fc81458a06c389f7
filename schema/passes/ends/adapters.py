"""Putting a layer between an input or output and the rest of the network."""

from dataclasses import replace

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor, Use
from atrous.schema.ir.queries import Names
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import TensorInfo


def typed(tensor: Tensor, like: TensorInfo | None) -> Tensor:
    """The tensor in the type of ``like``, or else in the one that its layer derives."""
    dtype, quantization = (like.dtype, like.quantization) if like else (None, None)
    return replace(tensor, dtype=dtype, quantization=quantization)


def add_after(
    builder: Builder, source: Port, op: Operation, *operands: Port, like: TensorInfo | None = None
) -> Port:
    """Add a layer between a tensor and all its readers."""
    readers = builder.readers(source)
    port = _add(builder, source, op, operands, like, readers)
    for use in readers:
        builder.connect(use, port)
    return port


def add_before_output(
    builder: Builder, output: Layer, op: Operation, like: TensorInfo | None = None
) -> None:
    """Add a layer that this output alone reads. A name that both had goes with the output."""
    source, use = builder[output.id].input(0), Use(output.id, 0)
    assert source
    builder.connect(use, port := _add(builder, source, op, (), like, [use]))
    tensors, (new,) = list(builder[source.layer].outputs), builder[port.layer].outputs
    if tensors[source.output].name == output.name and builder[source.layer].inputs:
        tensors[source.output] = replace(tensors[source.output], name=new.name)
        builder.update(source.layer, outputs=tuple(tensors))
        builder.update(port.layer, outputs=(replace(new, name=output.name),))


def _add(
    builder: Builder,
    source: Port,
    op: Operation,
    operands: tuple[Port, ...],
    like: TensorInfo | None,
    readers: list[Use],
) -> Port:
    stem = f"{builder[source.layer].name or 'tensor'}/{getattr(op, 'operation', op.type_name)}"
    name, before = Names(builder.layers.values()).fresh(stem), readers[0].layer if readers else None
    tensor = typed(Tensor(name), like)
    return builder.add(op, source, *operands, name=name, tensor=tensor, before=before)
