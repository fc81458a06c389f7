// Layers that work along the middle axis of [outer, length, inner].
//
// A work-group takes `1 << line_bits` lines, and shares each among the rest of its work-items.

typedef struct {
    int lines;  // outer × inner
    int length, inner, line_bits;
} Lines;

// A work-item's part of a line: every `slices`-th position from `slice` on. A spare work-item has
// no positions, but must still reach the barriers.
typedef struct {
    int line, start, slice, slices, stop;
} Part;

INLINE Part part_of(Lines lines) {
    const int item = get_local_id(0);
    Part part;
    part.line = (get_group_id(0) << lines.line_bits) + (item & ((1 << lines.line_bits) - 1));
    part.start = part.line / lines.inner * lines.length * lines.inner + part.line % lines.inner;
    part.slice = item >> lines.line_bits;
    part.slices = GROUP >> lines.line_bits;
    part.stop = part.line < lines.lines ? lines.length : 0;
    return part;
}

#define FOR_POSITIONS(position) \
    for (int position = part.slice; position < part.stop; position += part.slices)
#define AT(position) (part.start + (position) * lines.inner)

INLINE float neutral(int operation) {
    if (operation == REDUCTION_MAX) return -INFINITY;
    if (operation == REDUCTION_MIN) return INFINITY;
    return operation == REDUCTION_PROD ? 1.0f : 0.0f;
}

INLINE float combine(int operation, float a, float b) {
    if (operation == REDUCTION_MAX) return a > b || isnan(a) ? a : b;
    if (operation == REDUCTION_MIN) return a < b || isnan(a) ? a : b;
    return operation == REDUCTION_PROD ? a * b : a + b;
}

// Gives every work-item of a line the result for the whole line.
INLINE float across_slices(int operation, float value, local float *shared, int line_bits) {
    const int item = get_local_id(0);
    shared[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = neutral(operation);
    for (int each = item & ((1 << line_bits) - 1); each < GROUP; each += 1 << line_bits) {
        value = combine(operation, value, shared[each]);
    }
    return value;
}

KERNEL reduce(TENSOR(x), TENSOR(y), Lines lines, int operation) {
    local float shared[GROUP];
    OPEN(x);
    OPEN(y);
    const Part part = part_of(lines);
    // Kahan's compensation keeps a sum over a large image accurate.
    const bool sums = operation == REDUCTION_SUM || operation == REDUCTION_MEAN;
    float value = neutral(operation), lost = 0.0f;
    FOR_POSITIONS(position) {
        const float term = load(x, AT(position)) - lost, next = combine(operation, value, term);
        lost = sums && isfinite(next) ? (next - value) - term : 0.0f;
        value = next;
    }
    value = across_slices(operation, value, shared, lines.line_bits);
    if (part.slice == 0 && part.stop) {
        store(y, part.line, operation == REDUCTION_MEAN ? value / lines.length : value);
    }
}

KERNEL softmax(TENSOR(x), TENSOR(y), Lines lines, float beta, int logarithm) {
#pragma OPENCL FP_CONTRACT OFF
    local float peaks[GROUP], totals[GROUP];
    OPEN(x);
    OPEN(y);
    const Part part = part_of(lines);
    float peak = -INFINITY, total = 0.0f;
    FOR_POSITIONS(position) peak = combine(REDUCTION_MAX, peak, beta * load(x, AT(position)));
    peak = across_slices(REDUCTION_MAX, peak, peaks, lines.line_bits);
    FOR_POSITIONS(position) total += exp(beta * load(x, AT(position)) - peak);
    total = across_slices(REDUCTION_SUM, total, totals, lines.line_bits);
    FOR_POSITIONS(position) {
        const float shifted = beta * load(x, AT(position)) - peak;
        store(y, AT(position), logarithm ? shifted - log(total) : exp(shifted) / total);
    }
}

// Standardizes each line or, unless `centred`, scales it to unit length. `factors` has a gamma and
// a beta for each position if `varying`, and else one pair for all.
KERNEL normalize_lines(TENSOR(x), TENSOR(y), Lines lines, global const float2 *factors, int varying,
                       int centred, float eps) {
    local float sums[GROUP], squares[GROUP];
    OPEN(x);
    OPEN(y);
    const Part part = part_of(lines);
    // Summing differences from the first element keeps an offset from costing digits.
    const float first = centred && part.stop ? load(x, AT(0)) : 0.0f;
    float total = 0.0f, spread = 0.0f;
    FOR_POSITIONS(position) total += load(x, AT(position)) - first;
    total = across_slices(REDUCTION_SUM, total, sums, lines.line_bits);
    const float mean = centred ? first + total / lines.length : 0.0f;
    FOR_POSITIONS(position) {
        const float deviation = load(x, AT(position)) - mean;
        spread += deviation * deviation;
    }
    spread = across_slices(REDUCTION_SUM, spread, squares, lines.line_bits);
    const float scale =
        1.0f / sqrt(centred ? spread / lines.length + eps : combine(REDUCTION_MAX, spread, eps));
    FOR_POSITIONS(position) {
        const float2 factor = factors[position * varying];
        store(y, AT(position), (load(x, AT(position)) - mean) * scale * factor.x + factor.y);
    }
}

// One work-item takes a whole line. `sign` is -1 for the smallest; the first NaN beats everything.
KERNEL find_extreme(TENSOR(x), TENSOR(y), Lines lines, float sign, int wide_indices) {
    OPEN(x);
    OPEN(y);
    const Part part = part_of(lines);
    if (!part.stop) return;
    float best = -INFINITY;
    int found = 0;
    FOR_POSITIONS(position) {
        const float value = sign * load(x, AT(position));
        if (!isnan(best) && (value > best || isnan(value))) {
            best = value;
            found = position;
        }
    }
    if (wide_indices) ((global int2 *)y.data)[part.line] = (int2)(found, 0);
    else ((global int *)y.data)[part.line] = found;
}
