"""Rewrites that leave fewer layers and the same results."""

from collections.abc import Callable, Collection

from atrous.schema.errors import ModelError
from atrous.schema.ir.lineage import edit
from atrous.schema.ir.network import Network
from atrous.schema.passes.fold.affine import fold_normalization
from atrous.schema.passes.fold.constants import fold_constants
from atrous.schema.passes.fold.geometry import fold_dilation, fold_padding

__all__ = ["FOLDS", "fold", "fold_constants", "fold_dilation", "fold_normalization", "fold_padding"]

# In the order in which each makes work for the next.
FOLDS: dict[str, Callable[[Network], Network]] = {
    "constants": fold_constants,
    "dilation": fold_dilation,
    "padding": fold_padding,
    "normalization": fold_normalization,
}


@edit
def fold(network: Network, kinds: Collection[str] = ()) -> Network:
    """Apply these folds, or all. With nothing to fold, the same network comes back."""
    wanted = [kind.lower().replace("normalisation", "normalization") for kind in kinds]
    for kind in wanted:
        if kind not in FOLDS:
            raise ModelError(f"there is no fold '{kind}': choose from {', '.join(FOLDS)}")
    for kind, rewrite in FOLDS.items():
        if kind in wanted or not wanted:
            network = rewrite(network)
    return network
