"""Kinds of work, in which three runtimes' operators and our layers can be compared."""

import re

from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.reshaping import Reshaping

# No runtime fuses these away, so they hold an unnamed profile in line with the network.
PRODUCTS = frozenset({"convolution", "pointwise", "depthwise", "deconvolution", "dense"})
# A profile that disagrees with the network about these is of another model.
LANDMARKS = PRODUCTS | {"pool", "softmax", "detection"}
# These may become the tail of the kernel before them.
TAILS = frozenset({"activation", "add", "mul", "binary", "unary", "normalization"})
# A runtime adds these where it likes, so they need no layer.
CONVERSIONS = frozenset({"transpose", "conversion", "reshape", "copy"})

# By lower-case word: our layer types, and the operators of Arm NN, LiteRT, XNNPACK and ONNX.
_WORDS = {
    "convolution": "conv conv2d conv3d convolution convolution2d convolution3d "
    "conv1x1 convolutiondynamic convolutionwinograd4x46x6",
    "depthwise": "depthwiseconv2d depthwiseconvolution depthwiseconvolution2d dwconv dwconv2d",
    "deconvolution": "convtranspose transposeconv transposeconvolution2d deconvolution "
    "convolutiontransposed convolutiontransposeddynamic convolution2dtransposebias",
    "dense": "fullyconnected gemm matmul batchmatmul batchmatrixmultiply "
    "batchedmatmul matmulasconvolution",
    "pool": "pooling2d pooling3d maxpool averagepool lppool maxpool2d averagepool2d l2pool2d "
    "maxpooling averagepooling globalmaxpool globallppool",
    "reduction": "mean reduce sum reducemean reducesum reducemax reducemin reduceprod "
    "globalaveragepool globalaveragepooling",
    "softmax": "softmax logsoftmax",
    "activation": "activation relu relu6 relun1to1 clip clamp sigmoid logistic tanh leakyrelu elu "
    "hardswish hardsigmoid gelu biasgelu fastgelu quickgelu approxgelu softplus prelu",
    "unary": "elementwiseunary unaryelementwise abs exp log neg negate sqrt squareroot rsqrt "
    "square floor float ceil ceiling sin cos erf reciprocal reciprocalsquareroot",
    "add": "add addition",
    "mul": "mul multiply multiplication",
    "binary": "elementwise elementwisebinary binaryelementwise sub subtract subtraction div divide "
    "division maximum minimum max min pow power squareddifference sqdiff",
    "normalization": "batchnormalization",
    "concat": "concat concatenation merger viewconcat",
    "stack": "stack pack",
    "split": "splitter viewsplitter split splitv unpack",
    "slice": "slice stridedslice",
    "pad": "pad padv2 mirrorpad constantpad",
    "resize": "resize resizebilinear resizenearestneighbor upsample",
    "reshape": "reshape staticreshape flatten squeeze unsqueeze expanddims staticexpanddims",
    "transpose": "transpose permute reorderinput reorderoutput",
    "conversion": "quantize dequantize quantizelinear dequantizelinear convert cast "
    "convertfp16tofp32 convertfp32tofp16",
    "copy": "copy memcpyfromhost memcpytohost",
    "argminmax": "argminmax argmax argmin",
    "detection": "detectionpostprocess tflitedetectionpostprocess nonmaxsuppression",
}
_FAMILY = {word: family for family, words in _WORDS.items() for word in words.split()}
# The other layers that a kernel may be doing.
_ALSO = {
    "convolution": ("pointwise", "depthwise"),
    "depthwise": ("convolution",),  # with a group for each channel
    "dense": ("pointwise",),
    "pool": ("reduction",),
    "reduction": ("pool",),
    "activation": ("unary",),
    "unary": ("activation",),
    "binary": ("add", "mul"),
    "copy": ("concat", "reshape", "split"),
}
_VARIANT = re.compile(
    "^(?:fused|nhwc|qlinear|dynamic(?:quantize)?|q(?=gemm))+|(?:integer(?:tofloat)?|nbits)$"
)


def _word(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text.lower())


def is_known(operator: str) -> bool:
    """Whether a runtime's operator has a family."""
    return kernel_families(operator)[0] in _WORDS


def kernel_families(operator: str) -> tuple[str, ...]:
    """The families of the layers that an operator can run, its own first."""
    word = _word(operator)
    family = _FAMILY.get(word) or _FAMILY.get(_VARIANT.sub("", word), word)
    return family, *_ALSO.get(family, ())


def layer_family(network: Network, layer: Layer) -> str:
    """The kind of work that a layer does."""
    if isinstance(layer.op, Reshaping):
        return "reshape"
    if isinstance(layer.op, ElementwiseBinary):
        return _FAMILY.get(_word(layer.op.operation), "binary")
    if isinstance(layer.op, Convolution2d):
        weights = network.info(layer.input(1))
        if weights and weights.shape[1:3] == (1, 1):
            return "pointwise"
    return kernel_families(layer.op.type_name)[0]
