"""Fourier transforms, as products with their matrices."""

from dataclasses import replace

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Transpose, inverse_order
from atrous.schema.layers.spectral import Dft, Stft
from atrous.schema.passes.decompose.arithmetic import MUL
from atrous.schema.passes.decompose.resizable import size_of
from atrous.schema.passes.decompose.types import computes_fractions
from atrous.schema.passes.rewriter import Rewriter
from atrous.schema.tensors import FLOAT32, INT32, Array

_LONGEST = 4096


def _matrix(rw: Rewriter, op: Dft, size: int, parts: int) -> Array:
    """The transform as [outputs × parts, inputs × parts]."""
    if max(size, op.length) > _LONGEST:
        rw.refuse(
            f"it has no such transform, and a matrix for over {_LONGEST} samples is too large"
        )
    impulses = np.eye(size * parts).reshape(-1, size, parts)
    responses = replace(op, axis=1).evaluate(impulses).reshape(size * parts, -1)
    return np.ascontiguousarray(responses.T, FLOAT32)


@computes_fractions
def dft_as_dense(rw: Rewriter[Dft]) -> Port:
    """Dft -> FullyConnected."""
    shape, axis, last = rw.info().shape, rw.op.axis, rw.info().rank - 1
    order = (*(each for each in range(last) if each != axis), axis, last)
    matrix = _matrix(rw, rw.op, shape[axis], shape[-1])
    x = rw.x if axis == last - 1 else rw.add(Transpose(order), rw.x)
    rows = rw.add(FullyConnected(), rw.add(Reshape((-1, matrix.shape[1])), x), rw.constant(matrix))
    result = rw.reshape(rows, tuple(rw.output.shape[each] for each in order))
    return result if axis == last - 1 else rw.add(Transpose(inverse_order(order)), result)


@computes_fractions
def stft_as_convolution(rw: Rewriter[Stft]) -> Port:
    """Stft -> Convolution2d, which takes a signal of any length."""
    batch, _, parts = (*rw.info().shape, 1)[:3]
    spectra = _convolved(rw, rw.add(Reshape((int(batch), 1, -1, int(parts))), rw.x))
    return rw.add(Reshape((int(batch), -1, *rw.output.shape[2:])), spectra)


@computes_fractions
def stft_of_any_batch(rw: Rewriter[Stft]) -> Port:
    """The same, for a batch that is dynamic too."""
    signal = rw.add(ExpandDims((1,)), rw.x)
    signal = rw.add(ExpandDims((3,)), signal) if rw.info().rank == 2 else signal
    rest = rw.constant(np.array([-1, *rw.output.shape[2:]], INT32))
    shape = rw.add(Concat(0), size_of(rw, rw.x, 0), rest)
    return rw.add(Reshape(()), _convolved(rw, signal), shape)


def _convolved(rw: Rewriter[Stft], signal: Port) -> Port:
    op, parts = rw.op, (*rw.info().shape, 1)[2]
    filters = _matrix(rw, op.of_frames, op.length, parts).reshape(-1, 1, op.length, parts)
    if (window := rw.inputs[1]) and window.value is None:
        weights = rw.binary(MUL, filters, rw.add(Reshape((-1, 1)), rw.port(1)))
    else:
        weights = rw.constant(
            filters * window.value[:, None] if window and window.value is not None else filters
        )
    return rw.add(Convolution2d((1, op.step)), signal, weights)
