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

// An invocation's share of the two tiles.
struct Share {
    vec4 upper, lower, w[WEIGHT_LOADS];
};

Share fetch(ivec3 upper, ivec3 lower, int group, int quad, int start, int stop) {
    int depth_quads = args.product.depth_quads, quads = args.product.filter_quads;
    int inner = start + (ITEM & (TILE_DEPTH - 1)), tap = quotient(inner, depth_quads);
    int tap_y = quotient(tap, args.window.kernel_width);
    int tap_x = tap - tap_y * args.window.kernel_width, within = inner - tap * depth_quads;
    Share share;
    share.upper = read_channels(inner < stop ? group_index(upper, tap_y, tap_x, group) : -1, within);
    share.lower = read_channels(inner < stop ? group_index(lower, tap_y, tap_x, group) : -1, within);
    int group_rows = 4 * args.window.kernel_height * args.window.kernel_width * depth_quads;
    for (int i = 0; i < WEIGHT_LOADS; i++) {
        int row = 4 * start + ITEM / TILE_QUADS + i * TILE_ROWS;
        share.w[i] = vec4(0.0);
        if (row < 4 * stop && quad < quads) {
            share.w[i] = READ_QUAD(weights, (group * group_rows + row) * quads + quad);
        }
    }
    return share;
}

// Four quads of a tile, `stride` apart.
#define FOUR(tile, at, stride) \
    mat4(tile[at], tile[at + stride], tile[at + 2 * stride], tile[at + 3 * stride])

void add_products(inout mat4 upper, inout mat4 lower, int row, int lane, int inner) {
    mat4 w = FOUR(weight_tile, 4 * inner * TILE_QUADS + lane, TILE_QUADS);
    upper += w * FOUR(pixel_tile, row * PITCH + inner, TILE_ROWS * PITCH);
    lower += w * FOUR(pixel_tile, (row + 4 * TILE_ROWS) * PITCH + inner, TILE_ROWS * PITCH);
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
    ivec3 top = corner_of(args.window, min(first_pixel + loaded, pixels - 1));
    ivec3 bottom = corner_of(args.window, min(first_pixel + loaded + TILE_PIXELS / 2, pixels - 1));

    mat4 upper = mat4(0.0), lower = mat4(0.0);
    Share share = fetch(top, bottom, group, quad, first, stop);
    for (int start = first; start < stop; start += TILE_DEPTH) {
        pixel_tile[slot] = share.upper;
        pixel_tile[slot + TILE_PIXELS / 2 * PITCH] = share.lower;
        for (int i = 0; i < WEIGHT_LOADS; i++) weight_tile[ITEM + i * GROUP] = share.w[i];
        SYNCHRONIZE();
        // The next tiles travel while these are multiplied.
        share = fetch(top, bottom, group, quad, start + TILE_DEPTH, stop);
        add_products(upper, lower, row, lane, 0);
        add_products(upper, lower, row, lane, 1);
        add_products(upper, lower, row, lane, 2);
        add_products(upper, lower, row, lane, 3);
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
