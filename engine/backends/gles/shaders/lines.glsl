// What the shaders share that work along the middle axis of [outer, length, inner]. Each defines
// its OWN_ARGUMENTS first.
//
// A work-group takes `1 << line_bits` lines, and shares each among the rest of its invocations.

struct Lines {
    int count;  // outer × inner
    int size, inner, line_bits;
};

layout(binding = 0) restrict readonly buffer X { uint words[]; } x;
layout(binding = 1) restrict buffer Y { uint words[]; } y;
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage x, y;
    Lines lines;
    OWN_ARGUMENTS
} args;
#include "launch.glsl"

// An invocation's part of a line: every `slices`-th position from `slice` on. A spare invocation
// has no positions, but must still reach the barriers.
struct Part {
    int line, start, slice, slices, stop;
};

Part own_part() {
    Lines lines = args.lines;
    int line = (GROUP_ID << lines.line_bits) + (ITEM & ((1 << lines.line_bits) - 1));
    int outer = quotient(line, lines.inner);
    return Part(line, line + outer * (lines.size - 1) * lines.inner, ITEM >> lines.line_bits,
                GROUP >> lines.line_bits, line < lines.count ? lines.size : 0);
}

#define FOR_POSITIONS for (int position = part.slice; position < part.stop; position += part.slices)
#define HERE (part.start + position * args.lines.inner)

float neutral(int operation) {
    if (operation == REDUCTION_MAX) return -INFINITY;
    if (operation == REDUCTION_MIN) return INFINITY;
    return operation == REDUCTION_PROD ? 1.0 : 0.0;
}

float combine(int operation, float a, float b) {
    if (operation == REDUCTION_MAX) return larger(a, b);
    if (operation == REDUCTION_MIN) return smaller(a, b);
    return operation == REDUCTION_PROD ? a * b : a + b;
}

shared float by_slice[GROUP];

// Gives every invocation of a line the result for the whole line.
float across_slices(int operation, float value) {
    int lines = 1 << args.lines.line_bits;
    by_slice[ITEM] = value;
    SYNCHRONIZE();
    value = neutral(operation);
    for (int each = ITEM & (lines - 1); each < GROUP; each += lines) {
        value = combine(operation, value, by_slice[each]);
    }
    SYNCHRONIZE();
    return value;
}
