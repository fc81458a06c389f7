// What the convolution shaders share: their arguments, how operands are read, and the work that is
// fused after the sum. Everything moves in quads of four channels, and is computed in float32.
//
// Each defines its OWN_ARGUMENTS first. The build defines OPERANDS_FLOAT16 if the input and weights
// are stored as half, and PLAIN if the input has whole quads of the weights' type and the
// convolution is not transposed.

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
layout(binding = 0) readonly buffer X { Quad quads[]; } x;
#else
layout(binding = 0) readonly buffer X { uint words[]; } x;
#endif
layout(binding = 1) readonly buffer Weights { Quad quads[]; } weights;
layout(binding = 2) readonly buffer Factors { vec4 quads[]; } factors;  // biases, then any slopes
layout(binding = 3) buffer Y { uint words[]; } y;
#if BINDINGS > 4
layout(binding = 4) readonly buffer Second { uint words[]; } second;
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

// Quad number `quad` of the group's channels that start at `index`. Zeros lie past them, and at a
// negative index.
vec4 read_channels(int index, int quad) {
    vec4 value = vec4(0.0);
    if (index >= 0) {
#ifdef PLAIN
        value = READ_QUAD(x, (index >> 2) + quad);
#else
        int first = index + 4 * quad, left = args.product.depth - 4 * quad;
        value.x = LOAD(x, first);
        if (left > 1) value.y = LOAD(x, first + 1);
        if (left > 2) value.z = LOAD(x, first + 2);
        if (left > 3) value.w = LOAD(x, first + 3);
#endif
    }
    return value;
}

// As tap_index, for a group's channels. A transposed convolution is an ordinary one over an image
// whose pixels are spread out, with zeros between them.
int group_index(ivec3 corner, int tap_y, int tap_x, int group) {
#ifndef PLAIN
    ivec2 spread = ivec2(args.product.spread_y, args.product.spread_x);
    if (spread != ivec2(1)) {
        ivec2 at = corner.xy + ivec2(tap_y * args.window.dilation_y, tap_x * args.window.dilation_x);
        corner.xy = max(at, 0) / spread;  // dividing a negative number is undefined
        if (corner.xy * spread != at) return -1;
        tap_y = tap_x = 0;
    }
#endif
    int index = tap_index(args.window, corner, tap_y, tap_x);
    return index < 0 ? index : index + group * args.product.depth;
}

vec4 read_second(int pixel, int channel, int left) {
    vec4 value = vec4(0.0);
#if BINDINGS > 4
    int present = min(left, args.product.second_channels - channel);
    int first = pixel * args.product.second_channels + channel;
    if (present > 0) value.x = LOAD_FLOAT(second, first);
    if (present > 1) value.y = LOAD_FLOAT(second, first + 1);
    if (present > 2) value.z = LOAD_FLOAT(second, first + 2);
    if (present > 3) value.w = LOAD_FLOAT(second, first + 3);
#endif
    return value;
}

// Turns the sums for a quad of filters into outputs.
void finish(vec4 sum, int pixel, int group, int quad) {
    Product product = args.product;
    int channel = group * product.filters + 4 * quad, left = product.filters - 4 * quad;
    int factor = group * product.filter_quads + quad;
    vec4 value = sum + LOAD_QUAD(factors, factor), other = read_second(pixel, channel, left);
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
