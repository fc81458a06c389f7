"""Trading strides for dilation, and back.

The coarser network's feature maps equal every n-th row and column of the finer one's.
``refine`` and ``coarsen`` leave the sizes that depended on the old stride for the edit to repair.
"""

from atrous.schema.ir.network import Network
from atrous.schema.passes.fold import fold_dilation
from atrous.schema.passes.stride.feature_maps import FeatureMaps


def output_stride(network: Network) -> int:
    """How many input pixels lie between neighbours in the coarsest feature map."""
    return FeatureMaps(fold_dilation(network)).coarsest
