"""A weighted layer's input as a matrix, with a row for each output position that is sampled."""

from collections.abc import Sequence

import numpy as np

from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.convolution import Convolution
from atrous.schema.layers.weighted import Weighted
from atrous.schema.tensors import FLOAT32, Array, TensorInfo


class Patches:
    """Random output positions of a convolution or dense layer, up to ``rows`` in each sample.

    The same positions serve any input of the layer's batch and image size.
    """

    def __init__(self, resolved: Resolved, samples: int, rows: int) -> None:
        op, (x, weights, _) = resolved.op, resolved.inputs
        assert isinstance(op, Weighted)
        assert x
        assert weights
        self._op, output = op, resolved.outputs[0]
        count = output.size // weights.shape[op.filter_axis]
        self.rows = min(rows, count)
        # One position from each of equal runs, so that none comes twice.
        jitter = np.random.default_rng(0).random((samples, self.rows))
        bounds = np.arange(self.rows + 1) * count // self.rows
        chosen = bounds[:-1] + (jitter * np.diff(bounds)).astype(int)
        self._chosen = chosen
        self._index: list[Array] = [chosen[..., None]]
        self._inside = np.ones((samples, self.rows, 1), bool)
        if isinstance(op, Convolution):
            window = op.window(x.shape, weights.shape)
            # NumPy 2.4 unravels wrongly past 8,192 indices if their last axis has size 1.
            flat = np.unravel_index(chosen.ravel(), (x.shape[0], *window.output))
            item, *places = (each.reshape(*chosen.shape, 1) for each in flat)
            self._index, taps = [item], np.indices(window.kernel).reshape(len(places), -1)
            for axis, (place, tap) in enumerate(zip(places, taps, strict=True)):
                offset = tap * window.dilation[axis] - window.before[axis]
                if op.reads_windows:
                    at, between = place * window.stride[axis] + offset, 0
                else:
                    at, between = np.divmod(place - offset, window.stride[axis])
                inside = at.clip(0, window.image[axis] - 1)
                self._inside = self._inside & (at == inside) & (between == 0)
                self._index.append(inside)

    def gather(self, values: Sequence[Array], info: TensorInfo) -> Array:
        """Real values as [groups, samples × rows, taps × depth], as ``Filters`` has the weights."""
        op, features = self._op, self._op.features(info.shape)
        groups, taps = op.group_count(info.shape), self._inside.shape[-1]
        result = np.empty((groups, len(values), self.rows, taps, features // groups), FLOAT32)
        for sample, stored in enumerate(values):
            is_image = isinstance(op, Convolution)
            x = (
                np.moveaxis(stored, op.channel_axis, -1)
                if is_image
                else stored.reshape(-1, features)
            )
            real = info.to_real(x[tuple(each[sample] for each in self._index)])
            real[~self._inside[sample]] = 0
            result[:, sample] = real.reshape(self.rows, taps, groups, -1).transpose(2, 0, 1, 3)
        return result.reshape(groups, len(values) * self.rows, -1)

    def results(self, values: Sequence[Array], channel_axis: int) -> Array:
        """Float tensors with the output's positions, as [samples × rows, channels]."""
        images = [np.moveaxis(each, channel_axis, -1)[None] for each in values]
        pairs = zip(images, self._chosen, strict=True)
        return np.concatenate([each[np.unravel_index(at, each.shape[:-1])] for each, at in pairs])
