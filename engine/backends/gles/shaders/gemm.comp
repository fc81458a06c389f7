// Convolution as a tiled matrix product, pixels × (taps · depth) by (taps · depth) × filters.
// The left matrix is never stored: its tiles are gathered from the image into shared memory.
//
// A work-group makes TILE_PIXELS × TILE_QUADS, and an invocation eight pixels of one quad. Each
// part takes `part_quads` of the inner dimension. With several, `y` takes their sums as
// [parts, pixels, groups, quads], for `gemm_finish`. Weights are as for `direct`.

#define OWN_ARGUMENTS int parts, part_quads;
#include "products.glsl"

#if ITEM_PIXELS != 8 || TILE_DEPTH != 4
#error "an invocation's sums are two mat4, and it loads two quads of pixels"
#endif
#define TILE_ROWS (GROUP / TILE_QUADS)
#define TILE_PIXELS (ITEM_PIXELS * TILE_ROWS)
#define PITCH (TILE_DEPTH + 1)  // the spare column avoids bank conflicts
#define WEIGHT_LOADS (4 * TILE_DEPTH / TILE_ROWS)

shared vec4 pixel_tile[TILE_PIXELS * PITCH], weight_tile[4 * TILE_DEPTH * TILE_QUADS];

// An invocation's share of the two tiles. Past the end of the part, it repeats the last quad.
struct Share {
    vec4 upper, lower, w[WEIGHT_LOADS];
    ivec2 starts;  // of the two pixels' channels; -1 in the padding
};

Share fetch(Corners corners, int group, int quad, int start, int stop) {
    int depth_quads = args.product.depth_quads, quads = args.product.filter_quads;
    int inner = min(start + (ITEM & (TILE_DEPTH - 1)), stop - 1);
    int tap = quotient(inner, depth_quads), tap_y = quotient(tap, args.window.kernel_width);
    ivec2 starts = group_indices(corners, tap_y, tap - tap_y * args.window.kernel_width, group).xy;
    Share share;
    share.upper = read_channels(starts.x, inner - tap * depth_quads);
    share.lower = read_channels(starts.y, inner - tap * depth_quads);
    share.starts = starts;
    int group_rows = 4 * args.window.kernel_height * args.window.kernel_width * depth_quads;
    for (int i = 0; i < WEIGHT_LOADS; i++) {
        int row = min(4 * start + ITEM / TILE_QUADS + i * TILE_ROWS, 4 * stop - 1);
        share.w[i] = READ_QUAD(weights, (group * group_rows + row) * quads + min(quad, quads - 1));
    }
    return share;
}

// Four quads of a tile, `stride` apart.
#define FOUR(tile, at, stride) \
    mat4(tile[at], tile[at + stride], tile[at + 2 * stride], tile[at + 3 * stride])

// Written out, so that each product is one fused multiply-add. A column of `w` is an input
// channel's weights for four filters, and a column of `x` is a pixel.
vec4 plus_product(vec4 sum, mat4 w, vec4 x) {
    return sum + w[0] * x.x + w[1] * x.y + w[2] * x.z + w[3] * x.w;
}

mat4 plus_product(mat4 sums, mat4 w, mat4 x) {
    return mat4(plus_product(sums[0], w, x[0]), plus_product(sums[1], w, x[1]),
                plus_product(sums[2], w, x[2]), plus_product(sums[3], w, x[3]));
}

void main() {
    Product product = args.product;
    int lane = ITEM % TILE_QUADS, row = ITEM / TILE_QUADS, pixels = args.window.out_pixels;

    int across = (product.filter_quads + TILE_QUADS - 1) / TILE_QUADS;
    int band = quotient(GROUP_ID, across), slab = quotient(band, product.groups);
    int down = quotient(slab, args.parts), first_pixel = down * TILE_PIXELS;
    int group = band - slab * product.groups, part = slab - down * args.parts;
    int quad = (GROUP_ID - band * across) * TILE_QUADS + lane, first = part * args.part_quads;
    int size = args.window.kernel_height * args.window.kernel_width * product.depth_quads;
    int stop = min(first + args.part_quads, size);

    int loaded = ITEM / TILE_DEPTH, slot = loaded * PITCH + ITEM % TILE_DEPTH;
    Corners corners = corners_of(first_pixel + loaded + ivec4(0, TILE_PIXELS / 2, 0, 0));

    mat4 upper = mat4(0.0), lower = mat4(0.0);
    Share share = fetch(corners, group, quad, first, stop);
    for (int start = first; start < stop; start += TILE_DEPTH) {
        pixel_tile[slot] = padded(share.upper, share.starts.x);
        pixel_tile[slot + TILE_PIXELS / 2 * PITCH] = padded(share.lower, share.starts.y);
        for (int i = 0; i < WEIGHT_LOADS; i++) weight_tile[ITEM + i * GROUP] = share.w[i];
        SYNCHRONIZE();
        // The next tiles travel while these are multiplied.
        share = fetch(corners, group, quad, start + TILE_DEPTH, stop);
        // Unrolled, this loop would take so many registers that work-groups could not overlap.
        for (int inner = 0; inner < min(stop - start, TILE_DEPTH); inner++) {
            mat4 w = FOUR(weight_tile, 4 * inner * TILE_QUADS + lane, TILE_QUADS);
            int at = row * PITCH + inner;
            upper = plus_product(upper, w, FOUR(pixel_tile, at, TILE_ROWS * PITCH));
            at += 4 * TILE_ROWS * PITCH;
            lower = plus_product(lower, w, FOUR(pixel_tile, at, TILE_ROWS * PITCH));
        }
        SYNCHRONIZE();
    }

    // Shifting the sums along, instead of indexing them, keeps them in registers.
    int end = quad < product.filter_quads ? min(first_pixel + TILE_PIXELS, pixels) : 0;
    for (int pixel = first_pixel + row; pixel < end; pixel += TILE_ROWS) {
        int run = (part * pixels + pixel) * product.groups + group;
        if (args.parts == 1) finish(upper[0], pixel, group, quad);
        else store_floats(run * product.filter_quads + quad, upper[0]);
        upper = mat4(upper[1], upper[2], upper[3], lower[0]);
        lower = mat4(lower[1], lower[2], lower[3], lower[3]);
    }
}
