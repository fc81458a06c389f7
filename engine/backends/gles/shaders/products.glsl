// What the convolution shaders share: their arguments, how operands are read, and the work that is
// fused after the sum. Everything moves in quads of four channels, and is computed in float32.
//
// Each defines its OWN_ARGUMENTS first. The build defines OPERANDS_FLOAT16 if the input and weights
// are stored as half, and PLAIN if the input has whole quads of the weights' type and the
// convolution is not transposed. `factors` has a row of biases, then any slopes of a PReLU.

struct Product {
    int groups;
    int depth, depth_quads;     // a group's input channels
    int filters, filter_quads;  // and its output channels
    int second_channels;        // of a residual or a gate; 0 if there is none
    int second_role;
    int has_slopes;
    int spread_y, spread_x;  // the stride of a transposed convolution, else 1
};

#ifdef OPERANDS_FLOAT16
#define Quad uvec2
#define READ_QUAD(tensor, quad) widen(tensor.quads[args.tensor.line * (LINE / 8) + (quad)])
vec4 widen(uvec2 halves) { return vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y)); }
#else
#define Quad vec4
#define READ_QUAD LOAD_QUAD
#endif

#ifdef PLAIN
layout(binding = 0) restrict readonly buffer X { Quad quads[]; } x;
#else
layout(binding = 0) restrict readonly buffer X { uint words[]; } x;
#endif
layout(binding = 1) restrict readonly buffer Weights { Quad quads[]; } weights;
layout(binding = 2) restrict readonly buffer Factors { vec4 quads[]; } factors;
layout(binding = 3) restrict buffer Y { uint words[]; } y;
#if BINDINGS > 4
layout(binding = 4) restrict readonly buffer Second { uint words[]; } second;
#endif
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage x, weights, factors, y, second;
    Window window;
    Product product;
    Activation activation;
    OWN_ARGUMENTS
} args;
#include "launch.glsl"

// Quad number `quad` of the group's channels that start at `index`. Zeros lie past them. In the
// padding it gives any numbers, so that nothing waits for the load before `padded` is applied.
vec4 read_channels(int index, int quad) {
#ifdef PLAIN
    return READ_QUAD(x, max((index >> 2) + quad, 0));
#else
    ivec4 lanes = 4 * quad + LANES, at = max(index, 0) + min(lanes, args.product.depth - 1);
    return mix(vec4(0.0), LOAD_FOUR(x, at), lessThan(lanes, ivec4(args.product.depth)));
#endif
}

vec4 padded(vec4 channels, int index) { return mix(channels, vec4(0.0), bvec4(index < 0)); }

// Adds TERM(0) to TERM(count - 1), four at a time so that their loads overlap.
#define ADD_ALL(sum, TERM, count) \
    int n = 0; \
    for (; n + 3 < count; n += 4) sum += TERM(n) + TERM(n + 1) + TERM(n + 2) + TERM(n + 3); \
    for (; n < count; n++) sum += TERM(n)

// The corners of four pixels.
struct Corners {
    ivec4 y, x, image_rows;
};

Corners corners_of(ivec4 pixels) {
    ivec4 at = min(pixels, args.window.out_pixels - 1);
    ivec3 a = corner_of(args.window, at.x), b = corner_of(args.window, at.y);
    ivec3 c = corner_of(args.window, at.z), d = corner_of(args.window, at.w);
    return Corners(ivec4(a.x, b.x, c.x, d.x), ivec4(a.y, b.y, c.y, d.y), ivec4(a.z, b.z, c.z, d.z));
}

// Where a group's channels start under a tap, or -1. A transposed convolution is an ordinary one
// over an image whose pixels are spread out, with zeros between them.
ivec4 group_indices(Corners corners, int tap_y, int tap_x, int group) {
    ivec4 y = corners.y + tap_y * args.window.dilation_y;
    ivec4 x = corners.x + tap_x * args.window.dilation_x;
#ifndef PLAIN
    int spread_y = args.product.spread_y, spread_x = args.product.spread_x;
    if (spread_y > 1 || spread_x > 1) {
        // Dividing a negative number is undefined.
        ivec4 rows = max(y, 0) / spread_y, columns = max(x, 0) / spread_x;
        y = rows | -ivec4(notEqual(rows * spread_y, y));
        x = columns | -ivec4(notEqual(columns * spread_x, x));
    }
#endif
    ivec4 indices = pixel_indices(args.window, y, x, corners.image_rows);
    return indices + group * args.product.depth | indices >> 31;
}

vec4 read_second(int pixel, int channel) {
#if BINDINGS > 4
    int count = args.product.second_channels;
    if (count > 0) {
        ivec4 at = args.second.line * (LINE / 4) + pixel * count + min(channel + LANES, count - 1);
        uvec4 words = uvec4(second.words[at.x], second.words[at.y], second.words[at.z],
                            second.words[at.w]);
        return mix(vec4(0.0), uintBitsToFloat(words), lessThan(channel + LANES, ivec4(count)));
    }
#endif
    return vec4(0.0);
}

// Turns the sums for a quad of filters into outputs.
void finish(vec4 sum, int pixel, int group, int quad) {
    Product product = args.product;
    int channel = group * product.filters + 4 * quad, left = product.filters - 4 * quad;
    int factor = group * product.filter_quads + quad;
    vec4 value = sum + LOAD_QUAD(factors, factor), other = read_second(pixel, channel);
    if (product.second_role == SECOND_RESIDUAL) value += other;
    if (product.has_slopes != 0) {
        vec4 slopes = LOAD_QUAD(factors, factor + product.groups * product.filter_quads);
        value = unless_negative(value, value * slopes);
    }
    value = activate(args.activation, value);
    if (product.second_role == SECOND_POST_ADD) value += other;
    if (product.second_role == SECOND_POST_MUL) value *= other;

    int index = pixel * product.groups * product.filters + channel;
    if (args.y.type == TYPE_FLOAT32 && (product.filters & 3) == 0) store_floats(index >> 2, value);
    else store_row(index, 1, min(left, 4), value);
}
