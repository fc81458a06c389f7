from dataclasses import replace

import pytest

from support.gpu import default_device

# What OpenGL ES 3.1 guarantees.
MINIMUM = {"group_size": 128, "bindings": 4, "largest_buffer": 2**27}


@pytest.fixture(params=["opencl", "gles"])
def backend(request, monkeypatch):
    """A GPU backend's name. A test may also ask for "gles at its minimum"."""
    name, _, lowered = request.param.partition(" ")
    if lowered:
        device = default_device(name)
        monkeypatch.setattr(device, "limits", replace(device.limits, **MINIMUM))
    return name


@pytest.fixture
def device(backend):
    return default_device(backend)


@pytest.fixture
def limit(device, monkeypatch):
    """Make the default device claim other limits."""
    return lambda **changes: monkeypatch.setattr(
        device, "limits", replace(device.limits, **changes)
    )
