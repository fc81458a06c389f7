"""Arrays computed from weights (folded, packed, transformed), kept for as long as the weights.

Edits share weights, so planning an edited network finds nearly everything here.
"""

import weakref
from collections.abc import Callable, Hashable, Sequence

from atrous.schema.tensors import Array

_cache: dict[Hashable, Array] = {}


def derived(how: Hashable, sources: Sequence[Array], compute: Callable[[], Array]) -> Array:
    """``compute()``, remembered under ``how`` and the identities of the source arrays."""
    if not sources:
        return compute()
    key = (how, *map(id, sources))
    result = _cache.get(key)
    if result is None:
        # A view refers to the owner of its memory, never to another view. So long as sources are
        # views, as constants and these results are, no entry keeps its own source alive.
        result = _cache[key] = compute().view()
        result.flags.writeable = False
        for source in sources:
            weakref.finalize(source, _cache.pop, key, None)
    return result
