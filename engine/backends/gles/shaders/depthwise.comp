// Depthwise convolution. An invocation makes one quad of channels of one pixel.
//
// It counts as a single group. Weights are [taps, filters], padded to quads. PLAIN also means a
// depth multiplier of 1.

#define OWN_ARGUMENTS
#include "products.glsl"

vec4 term(ivec3 corner, int tap_y, int tap_x, int quad) {
    int index = tap_index(args.window, corner, tap_y, tap_x);
#ifdef PLAIN
    vec4 value = read_channels(index, quad);
#else
    ivec4 filters = min(4 * quad + LANES, args.product.filters - 1);
    ivec4 at = max(index, 0) + filters / (args.product.filters / args.window.channels);
    vec4 value = LOAD_FOUR(x, at);
#endif
    int tap = tap_y * args.window.kernel_width + tap_x;
    return padded(value, index) * READ_QUAD(weights, tap * args.product.filter_quads + quad);
}

vec4 row_of_three(ivec3 corner, int tap_y, int quad) {
    return term(corner, tap_y, 0, quad) + term(corner, tap_y, 1, quad) +
           term(corner, tap_y, 2, quad);
}

vec4 sum_of_taps(ivec3 corner, int quad) {
#ifdef PLAIN
    // The usual case. With the size known, all 18 reads are under way before the first product.
    if (args.window.kernel_height == 3 && args.window.kernel_width == 3) {
        return row_of_three(corner, 0, quad) + row_of_three(corner, 1, quad) +
               row_of_three(corner, 2, quad);
    }
#endif
    vec4 sum = vec4(0.0);
    for (int tap_y = 0; tap_y < args.window.kernel_height; tap_y++) {
        for (int tap_x = 0; tap_x < args.window.kernel_width; tap_x++) {
            sum += term(corner, tap_y, tap_x, quad);
        }
    }
    return sum;
}

void main() {
    int index = GLOBAL_ID, pixel = quotient(index, args.product.filter_quads);
    if (pixel >= args.window.out_pixels) return;
    int quad = index - pixel * args.product.filter_quads;
    finish(sum_of_taps(corner_of(args.window, pixel), quad), pixel, 0, quad);
}
