"""Sizes past which a model is refused at once. docs/api.md states them for users."""

MAX_FLATBUFFER_BYTES = 2**31 - 1
MAX_LAYERS = 200_000
MAX_RANK = 8
MAX_OUTPUTS_PER_LAYER = 4096
MAX_NESTING = 8  # of subgraphs inside subgraphs
MAX_UNROLLED = 256  # iterations of a loop that is inlined
MAX_UNROLLED_LAYERS = 20_000
MAX_EXTENT = 2**20  # of a stride, dilation, padding, window or block
MAX_TENSOR_ELEMENTS = 2**40
MAX_RUN_BYTES = 16 * 2**30
