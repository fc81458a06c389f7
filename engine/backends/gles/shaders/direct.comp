// Direct convolution. An invocation sums 4 pixels × 4 filters straight from global memory.
//
// A work-group is lanes of filter quads × rows of pixel quads × slices of the sum, all powers of
// two. Weights are [groups, taps, depth, filters], with the last two padded to quads.

#define OWN_ARGUMENTS int lane_bits, row_bits;
#include "products.glsl"

shared vec4 partial[4 * GROUP];

// Adds up every `slices`-th quad of input channels, tap after tap, for the four pixels.
mat4 sum_slice(int first_pixel, int group, int quad, int slice, int slices) {
    int depth_quads = args.product.depth_quads, row = args.product.filter_quads;
    int size = args.window.kernel_height * args.window.kernel_width * depth_quads;
    int at = 4 * (group * size + slice) * row + quad;
    // It starts one tap early, so that the first turn looks up the pixels.
    int tap_y = 0, tap_x = -1, inner = slice + depth_quads;
    Corners corners = corners_of(first_pixel + LANES);
    ivec4 starts = ivec4(0);
    mat4 sums = mat4(0.0);
    for (int done = slice; done < size; done += slices, inner += slices, at += 4 * slices * row) {
        if (inner >= depth_quads) {
            do {
                bool wraps = ++tap_x == args.window.kernel_width;
                tap_y += int(wraps);
                tap_x *= int(!wraps);
                inner -= depth_quads;
            } while (inner >= depth_quads);
            starts = group_indices(corners, tap_y, tap_x, group);
        }
        mat4 w = mat4(READ_QUAD(weights, at), READ_QUAD(weights, at + row),
                      READ_QUAD(weights, at + 2 * row), READ_QUAD(weights, at + 3 * row));
        mat4 pixels = mat4(padded(read_channels(starts.x, inner), starts.x),
                           padded(read_channels(starts.y, inner), starts.y),
                           padded(read_channels(starts.z, inner), starts.z),
                           padded(read_channels(starts.w, inner), starts.w));
        sums += w * pixels;
    }
    return sums;
}

void main() {
    int lane_bits = args.lane_bits, cell_bits = lane_bits + args.row_bits, cells = 1 << cell_bits;
    int lane_mask = (1 << lane_bits) - 1, quads = args.product.filter_quads;

    int across = (quads + lane_mask) >> lane_bits;
    int band = quotient(GROUP_ID, across), down = quotient(band, args.product.groups);
    int group = band - down * args.product.groups;
    int first_quad = (GROUP_ID - band * across) << lane_bits;
    int first_pixel = down << (args.row_bits + 2);

    mat4 sums = mat4(0.0);
    int quad = first_quad + (ITEM & lane_mask);
    int pixel = first_pixel + 4 * ((ITEM & (cells - 1)) >> lane_bits);
    if (quad < quads && pixel < args.window.out_pixels) {
        sums = sum_slice(pixel, group, quad, ITEM >> cell_bits, GROUP >> cell_bits);
    }
    for (int i = 0; i < 4; i++) partial[i * GROUP + ITEM] = sums[i];
    SYNCHRONIZE();

    for (int result = ITEM; result < 4 * cells; result += GROUP) {
        int i = result >> cell_bits, cell = result & (cells - 1);
        int out_quad = first_quad + (cell & lane_mask);
        int out_pixel = first_pixel + 4 * (cell >> lane_bits) + i;
        if (out_quad < quads && out_pixel < args.window.out_pixels) {
            vec4 sum = vec4(0.0);
#define SLICE(n) partial[i * GROUP + cell + (n) * cells]
            ADD_ALL(sum, SLICE, GROUP >> cell_bits);
            finish(sum, out_pixel, group, out_quad);
        }
    }
}
