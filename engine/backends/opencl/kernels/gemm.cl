// Convolution as a tiled matrix product, pixels × (taps · depth) by (taps · depth) × filters.
// The left matrix is never stored: its tiles are gathered from the image into local memory.
//
// A work-group makes TILE_PIXELS × TILE_QUADS, and a work-item ITEM_PIXELS of one quad. Where that
// gives too few work-groups, the inner dimension is cut into parts, which `gemm_finish` adds up.
// Weights are as for `direct`.

#define TILE_ROWS (GROUP / TILE_QUADS)
#define TILE_PIXELS (ITEM_PIXELS * TILE_ROWS)
#define PIXEL_LOADS (TILE_PIXELS * TILE_DEPTH / GROUP)
#define WEIGHT_LOADS (4 * TILE_DEPTH / TILE_ROWS)

typedef struct {
    Quad pixels[PIXEL_LOADS], weights[WEIGHT_LOADS];
} Share;

typedef struct {
    Quad pixels[TILE_PIXELS][TILE_DEPTH + 1];  // the spare column avoids bank conflicts
    Quad weights[4 * TILE_DEPTH][TILE_QUADS];
} Tiles;

// A work-item's share of the two tiles that start at inner quad `start`.
INLINE void fetch(Share *share, Tensor x, Tensor weights, Window window, Product product,
                  const Corner *corners, int group, int quad, int start, int stop, bool plain) {
    const int item = get_local_id(0);
    const uint inner = start + item % TILE_DEPTH, tap = inner / (uint)product.depth_quads;
    const int tap_y = tap / (uint)window.kernel_width, tap_x = tap - tap_y * window.kernel_width;
#pragma unroll
    for (int i = 0; i < PIXEL_LOADS; i++) {
        const int index = group_index(window, product, corners[i], tap_y, tap_x, group, plain);
        share->pixels[i] = read_channels(x, (int)inner < stop ? index : -1,
                                         inner - tap * product.depth_quads, product.depth, plain);
    }
    const int group_rows = 4 * window.kernel_height * window.kernel_width * product.depth_quads;
#pragma unroll
    for (int i = 0; i < WEIGHT_LOADS; i++) {
        const int row = 4 * start + item / TILE_QUADS + i * TILE_ROWS;
        share->weights[i] = 0;
        if (row < 4 * stop && quad < product.filter_quads) {
            share->weights[i] =
                read_quad(weights, (group * group_rows + row) * product.filter_quads + quad);
        }
    }
}

// Each part takes `part_quads` of the inner dimension. With several, `y` takes their sums as
// [parts, pixels, groups, quads], which are the `x` of `gemm_finish`.
INLINE void multiply(PRODUCT_ARGUMENTS, int parts, int part_quads, local Tiles *tiles, bool plain) {
    OPEN(x);
    OPEN(weights);
    const int item = get_local_id(0), lane = item % TILE_QUADS, row = item / TILE_QUADS;

    const uint across = (product.filter_quads + TILE_QUADS - 1) / TILE_QUADS;
    const uint tile = get_group_id(0), band = tile / across, slab = band / (uint)product.groups;
    const uint down = slab / (uint)parts;
    const int group = band - slab * product.groups, part = slab - down * parts;
    const int quad = (tile - band * across) * TILE_QUADS + lane, first_pixel = down * TILE_PIXELS;
    const bool is_filter = quad < product.filter_quads;
    const int first = part * part_quads;
    const int stop =
        min(first + part_quads, window.kernel_height * window.kernel_width * product.depth_quads);

    Corner corners[PIXEL_LOADS];
#pragma unroll
    for (int i = 0; i < PIXEL_LOADS; i++) {
        const int pixel = first_pixel + (item + i * GROUP) / TILE_DEPTH;
        corners[i] = corner_of(window, min(pixel, window.out_pixels - 1));
    }

    Share share;
    Sum sums[ITEM_PIXELS];
#pragma unroll
    for (int i = 0; i < ITEM_PIXELS; i++) sums[i] = 0;
    fetch(&share, x, weights, window, product, corners, group, quad, first, stop, plain);
    for (int start = first; start < stop; start += TILE_DEPTH) {
#pragma unroll
        for (int i = 0; i < PIXEL_LOADS; i++) {
            tiles->pixels[(item + i * GROUP) / TILE_DEPTH][item % TILE_DEPTH] = share.pixels[i];
        }
#pragma unroll
        for (int i = 0; i < WEIGHT_LOADS; i++) {
            tiles->weights[row + i * TILE_ROWS][lane] = share.weights[i];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        // The next tiles travel while these are multiplied.
        fetch(&share, x, weights, window, product, corners, group, quad, start + TILE_DEPTH, stop,
              plain);
#pragma unroll
        for (int inner = 0; inner < TILE_DEPTH; inner++) {
            local const Quad *column = &tiles->weights[0][0] + 4 * inner * TILE_QUADS + lane;
            const Quad w0 = column[0], w1 = column[TILE_QUADS];
            const Quad w2 = column[2 * TILE_QUADS], w3 = column[3 * TILE_QUADS];
#pragma unroll
            for (int i = 0; i < ITEM_PIXELS; i++) {
                const Quad in = tiles->pixels[row + i * TILE_ROWS][inner];
                sums[i] = accumulate(sums[i], in, w0, w1, w2, w3);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // Shifting the sums along, instead of indexing them, keeps them in registers.
    const int end = min(first_pixel + TILE_PIXELS, window.out_pixels);
    for (int pixel = first_pixel + row; pixel < end && is_filter; pixel += TILE_ROWS) {
        if (parts == 1) {
            FINISH(sums[0], pixel, group, quad);
        } else {
            const int run = (part * window.out_pixels + pixel) * product.groups + group;
            ((global Sum *)BESIDE(y, x).data)[run * product.filter_quads + quad] = sums[0];
        }
#pragma unroll
        for (int i = 1; i < ITEM_PIXELS; i++) sums[i - 1] = sums[i];
    }
}

KERNEL gemm_plain(PRODUCT_ARGUMENTS, int parts, int part_quads) {
    local Tiles tiles;
    multiply(PRODUCT_VALUES, parts, part_quads, &tiles, true);
}

KERNEL gemm(PRODUCT_ARGUMENTS, int parts, int part_quads) {
    local Tiles tiles;
    multiply(PRODUCT_VALUES, parts, part_quads, &tiles, false);
}

KERNEL gemm_finish(PRODUCT_ARGUMENTS, int parts) {
    OPEN(x);
    const uint index = get_global_id(0);
    const uint count = window.out_pixels * product.groups * product.filter_quads;
    if (index >= count) return;
    Sum sum = 0;
#pragma unroll 8
    for (int part = 0; part < parts; part++) {
        sum += ((global const Sum *)x.data)[part * count + index];
    }
    const uint run = index / (uint)product.filter_quads, pixel = run / (uint)product.groups;
    FINISH(sum, pixel, run - pixel * product.groups, index - run * product.filter_quads);
}
