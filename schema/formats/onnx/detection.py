"""DetectionPostProcess as an ONNX function around NonMaxSuppression.

Runtimes inline the function, and the reader knows it by name, so the layer survives a round trip.
"""

from typing import Any

from onnx import FunctionProto, parser

from atrous.schema.layers.detection import DetectionPostProcess

DOMAIN = "atrous"
OPERATORS = {False: "DetectionPostProcess", True: "DetectionPostProcessPerClass"}  # by regular_nms
COUNTS = ("max_detections", "max_classes_per_detection", "detections_per_class", "classes")
THRESHOLDS = ("score_threshold", "iou_threshold")
FIRST_OPSET = 13

_DECODE = """
    zero = Constant <value_ints = [0]> ()
    one = Constant <value_ints = [1]> ()
    two = Constant <value_ints = [2]> ()
    four = Constant <value_ints = [4]> ()
    five = Constant <value_ints = [5]> ()
    six = Constant <value_ints = [6]> ()
    last = Constant <value_ints = [-1]> ()
    halved = Constant <value_ints = [2, 2]> ()
    far = Constant <value_ints = [2147483647]> ()
    most = Constant <value_int: int = @max_detections> ()
    most_labels = Constant <value_int: int = @max_classes_per_detection> ()
    class_count = Constant <value_int: int = @classes> ()
    overlap = Constant <value_float: float = @iou_threshold> ()

    # NonMaxSuppression keeps scores above its threshold, so that must lie just below ours.
    threshold = Constant <value_float: float = @score_threshold> ()
    magnitude = Abs (threshold)
    epsilon = Constant <value_float = 1.2e-7> ()
    tiny = Constant <value_float = 1e-37> ()
    step = Mul (magnitude, epsilon)
    gap = Max (step, tiny)
    below = Sub (threshold, gap)

    divisors = Constant <value_floats: floats = @scales> ()
    encoded = Slice (encodings, zero, four, last)
    scaled = Div (encoded, divisors)
    offsets, growth = Split <axis = -1> (scaled, halved)
    as_boxes = Constant <value_ints = [1, -1, 4]> ()
    table = Reshape (anchors, as_boxes)
    anchor_centres, anchor_sizes = Split <axis = -1> (table, halved)
    shifts = Mul (offsets, anchor_sizes)
    centres = Add (shifts, anchor_centres)
    factors = Exp (growth)
    sizes = Mul (factors, anchor_sizes)
    half = Constant <value_float = 0.5> ()
    halves = Mul (sizes, half)
    starts = Sub (centres, halves)
    ends = Add (centres, halves)
    corners = Concat <axis = -1> (starts, ends)
    boxes = Squeeze (corners, zero)

    first_class = Mul (class_count, last)
    by_class = Slice (scores, first_class, far, last)
"""

# Each leaves `found`, with a row for each detection: its box, class and score.
_BY_BEST_CLASS = """
    available = Mul (class_count, one)
    label_count = Min (available, most_labels)
    top_scores, top_labels = TopK <axis = -1> (by_class, label_count)
    best = Slice (top_scores, zero, one, last)
    candidates = Transpose <perm = [0, 2, 1]> (best)
    kept = NonMaxSuppression (corners, candidates, most, overlap, below)
    rows = Gather <axis = 1> (kept, two)
    labels = Cast <to = 1> (top_labels)
    label_column = Transpose <perm = [1, 2, 0]> (labels)
    score_column = Transpose <perm = [1, 2, 0]> (top_scores)
    single = Unsqueeze (boxes, one)
    repeats = Concat <axis = 0> (one, label_count, one)
    repeated = Tile (single, repeats)
    everything = Concat <axis = -1> (repeated, label_column, score_column)
    chosen = Gather (everything, rows)
    found = Flatten <axis = 3> (chosen)
"""
_PER_CLASS = """
    per_class = Constant <value_int: int = @detections_per_class> ()
    candidates = Transpose <perm = [0, 2, 1]> (by_class)
    kept = NonMaxSuppression (corners, candidates, per_class, overlap, below)
    kept_scores = GatherND (candidates, kept)
    kept_count = Shape (kept_scores)
    wanted = Min (kept_count, most)
    top_scores, order = TopK (kept_scores, wanted)
    chosen = Gather (kept, order)
    second = Constant <value_int = 2> ()
    rows = Gather <axis = 1> (chosen, second)
    chosen_boxes = Gather (boxes, rows)
    labels = Gather <axis = 1> (chosen, one)
    label_column = Cast <to = 1> (labels)
    score_column = Unsqueeze (top_scores, one)
    found = Concat <axis = 1> (chosen_boxes, label_column, score_column)
"""
_FILL = """
    product = Mul (most, most_labels)
    capacity = Mul (product, one)
    table_shape = Concat <axis = 0> (capacity, six)
    blank = ConstantOfShape (table_shape)
    padded = Concat <axis = 0> (found, blank)
    origin = Constant <value_int = 0> ()
    unit = Constant <value_int = 1> ()
    positions = Range (origin, product, unit)
    filled = Gather (padded, positions)
    results = Unsqueeze (filled, zero)
    detected_boxes = Slice (results, zero, four, last)
    class_slice = Gather <axis = 2> (results, four)
    detected_classes = Squeeze (class_slice, two)
    score_slice = Gather <axis = 2> (results, five)
    detected_scores = Squeeze (score_slice, two)
    found_shape = Shape (found)
    found_count = Gather (found_shape, zero)
    count = Cast <to = 1> (found_count)
"""


def attributes_of(op: DetectionPostProcess) -> dict[str, Any]:
    """The attributes of the node that calls the function."""
    return {
        **{name: int(getattr(op, name)) for name in COUNTS},
        **{name: float(getattr(op, name)) for name in THRESHOLDS},
        "scales": list(map(float, op.scales)),
    }


def function_for(op: DetectionPostProcess, opset: int) -> FunctionProto:
    """The function for this kind of suppression."""
    selection = _PER_CLASS if op.regular_nms else _BY_BEST_CLASS
    return parser.parse_function(f"""
        <domain: "{DOMAIN}", opset_import: ["": {opset}]>
        {OPERATORS[op.regular_nms]} <{", ".join(attributes_of(op))}> (encodings, scores, anchors)
        => (detected_boxes, detected_classes, detected_scores, count)
        {{ {_DECODE} {selection} {_FILL} }}
    """)
