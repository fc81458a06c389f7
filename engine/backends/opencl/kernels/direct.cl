// Direct convolution. A work-item sums 4 pixels × 4 filters straight from global memory.
//
// A work-group is `lanes` quads of filters × `rows` quads of pixels × `slices` of the sum, all
// powers of two. Slices keep a wide device busy with a small image: they meet in local memory at
// the end. Weights are [groups, taps, depth, filters], with the last two padded to quads.

typedef struct {
    Quad pixels[4], weights[4];
} Operands;

// A place in the sum, which runs through the quads of input channels, tap after tap.
typedef struct {
    int tap_y, tap_x, inner, weights;
    int starts[4];  // of each pixel's channels under this tap
} Cursor;

// Reads the operands at the cursor, and moves it on by `stride` quads.
INLINE Operands advance(Cursor *cursor, int stride, Tensor x, Tensor weights, Window window,
                        Product product, const Corner *corners, int group, bool plain) {
    if (cursor->inner >= product.depth_quads) {
        for (; cursor->inner >= product.depth_quads; cursor->inner -= product.depth_quads) {
            if (++cursor->tap_x == window.kernel_width) {
                cursor->tap_x = 0;
                cursor->tap_y++;
            }
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            cursor->starts[i] = group_index(window, product, corners[i], cursor->tap_y,
                                            cursor->tap_x, group, plain);
        }
    }
    Operands found;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        found.weights[i] = read_quad(weights, cursor->weights + i * product.filter_quads);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        found.pixels[i] = read_channels(x, cursor->starts[i], cursor->inner, product.depth, plain);
    }
    cursor->inner += stride;
    cursor->weights += 4 * stride * product.filter_quads;
    return found;
}

INLINE void add_products(Sum *sums, Operands operands) {
    const Quad *w = operands.weights;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sums[i] = accumulate(sums[i], operands.pixels[i], w[0], w[1], w[2], w[3]);
    }
}

INLINE void sum_slice(Sum *sums, Tensor x, Tensor weights, Window window, Product product,
                      int first_pixel, int group, int quad, int slice, int slices, bool plain) {
    const int length = window.kernel_height * window.kernel_width * product.depth_quads;
    if (slice >= length) return;
    Corner corners[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        corners[i] = corner_of(window, min(first_pixel + i, window.out_pixels - 1));
    }
    // It starts one tap early, so that the first move looks up the pixels.
    const int first_weights = 4 * (group * length + slice) * product.filter_quads + quad;
    Cursor cursor = {0, -1, slice + product.depth_quads, first_weights, {0, 0, 0, 0}};
    Operands next = advance(&cursor, slices, x, weights, window, product, corners, group, plain);
    for (int done = slice + slices; done < length; done += slices) {
        const Operands current = next;  // multiplied while the next ones travel
        next = advance(&cursor, slices, x, weights, window, product, corners, group, plain);
        add_products(sums, current);
    }
    add_products(sums, next);
}

INLINE void convolve(PRODUCT_ARGUMENTS, int lane_bits, int row_bits, local Sum *partial,
                     bool plain) {
    OPEN(x);
    OPEN(weights);
    const int item = get_local_id(0), cell_bits = lane_bits + row_bits, cells = 1 << cell_bits;
    const int lane_mask = (1 << lane_bits) - 1, slices = GROUP >> cell_bits;

    const uint across = (product.filter_quads + lane_mask) >> lane_bits;
    const uint tile = get_group_id(0), band = tile / across, down = band / (uint)product.groups;
    const int group = band - down * product.groups;
    const int first_quad = (tile - band * across) << lane_bits;
    const int first_pixel = down << (row_bits + 2);

    Sum sums[4] = {(Sum)0, (Sum)0, (Sum)0, (Sum)0};
    const int quad = first_quad + (item & lane_mask), slice = item >> cell_bits;
    const int pixel = first_pixel + 4 * ((item & (cells - 1)) >> lane_bits);
    if (quad < product.filter_quads && pixel < window.out_pixels) {
        sum_slice(sums, x, weights, window, product, pixel, group, quad, slice, slices, plain);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) partial[i * GROUP + item] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int output = item; output < 4 * cells; output += GROUP) {
        const int i = output >> cell_bits, cell = output & (cells - 1);
        const int out_quad = first_quad + (cell & lane_mask);
        const int out_pixel = first_pixel + 4 * (cell >> lane_bits) + i;
        if (out_quad < product.filter_quads && out_pixel < window.out_pixels) {
            Sum sum = 0;
            for (int each = cell; each < GROUP; each += cells) sum += partial[i * GROUP + each];
            FINISH(sum, out_pixel, group, out_quad);
        }
    }
}

KERNEL direct_plain(PRODUCT_ARGUMENTS, int lane_bits, int row_bits) {
    local Sum partial[4 * GROUP];
    convolve(PRODUCT_VALUES, lane_bits, row_bits, partial, true);
}

KERNEL direct(PRODUCT_ARGUMENTS, int lane_bits, int row_bits) {
    local Sum partial[4 * GROUP];
    convolve(PRODUCT_VALUES, lane_bits, row_bits, partial, false);
}
