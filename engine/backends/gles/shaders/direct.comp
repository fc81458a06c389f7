// Direct convolution. An invocation sums 4 pixels × 4 filters straight from global memory.
//
// A work-group is lanes of filter quads × rows of pixel quads × slices of the sum, all powers of
// two. Weights are [groups, taps, depth, filters], with the last two padded to quads.

#define OWN_ARGUMENTS int lane_bits, row_bits;
#include "products.glsl"

shared vec4 partial[4 * GROUP];

// A place in the sum, which runs through the quads of input channels, tap after tap.
struct Cursor {
    int tap_y, tap_x, inner, weight;
    ivec4 starts;  // of each pixel's channels under this tap
};

// Reads the operands at the cursor, a pixel or an input channel to a column, and moves it on.
void advance(inout Cursor at, int stride, ivec3 corners[4], int group, out mat4 w, out mat4 pixels) {
    int depth_quads = args.product.depth_quads, row = args.product.filter_quads;
    if (at.inner >= depth_quads) {
        for (; at.inner >= depth_quads; at.inner -= depth_quads) {
            if (++at.tap_x == args.window.kernel_width) {
                at.tap_x = 0;
                at.tap_y++;
            }
        }
        at.starts = ivec4(group_index(corners[0], at.tap_y, at.tap_x, group),
                          group_index(corners[1], at.tap_y, at.tap_x, group),
                          group_index(corners[2], at.tap_y, at.tap_x, group),
                          group_index(corners[3], at.tap_y, at.tap_x, group));
    }
    w = mat4(READ_QUAD(weights, at.weight), READ_QUAD(weights, at.weight + row),
             READ_QUAD(weights, at.weight + 2 * row), READ_QUAD(weights, at.weight + 3 * row));
    pixels = mat4(read_channels(at.starts.x, at.inner), read_channels(at.starts.y, at.inner),
                  read_channels(at.starts.z, at.inner), read_channels(at.starts.w, at.inner));
    at.inner += stride;
    at.weight += 4 * stride * row;
}

mat4 sum_slice(int first_pixel, int group, int quad, int slice, int slices) {
    int size = args.window.kernel_height * args.window.kernel_width * args.product.depth_quads;
    mat4 sums = mat4(0.0), w, pixels;
    if (slice >= size) return sums;
    ivec3 corners[4];
    for (int i = 0; i < 4; i++) {
        corners[i] = corner_of(args.window, min(first_pixel + i, args.window.out_pixels - 1));
    }
    // It starts one tap early, so that the first move looks up the pixels.
    int first_weight = 4 * (group * size + slice) * args.product.filter_quads + quad;
    Cursor cursor = Cursor(0, -1, slice + args.product.depth_quads, first_weight, ivec4(0));
    advance(cursor, slices, corners, group, w, pixels);
    for (int done = slice + slices; done < size; done += slices) {
        mat4 last_w = w, last_pixels = pixels;  // multiplied while the next ones travel
        advance(cursor, slices, corners, group, w, pixels);
        sums += last_w * last_pixels;
    }
    return sums + w * pixels;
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
            for (int each = cell; each < GROUP; each += cells) sum += partial[i * GROUP + each];
            finish(sum, out_pixel, group, out_quad);
        }
    }
}
