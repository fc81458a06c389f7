// Direct convolution. A work-item sums 4 pixels × 4 filters straight from global memory.
//
// A work-group is `lanes` quads of filters × `rows` quads of pixels × `slices` of the input
// channels, all powers of two. Slices keep a wide device busy with a small image: they meet in
// local memory at the end. Weights are [groups, taps, depth, filters], with the last two padded to
// quads.

INLINE void sum_window(Sum *sums, Tensor x, Tensor weights, Window window, Product product,
                       int first_pixel, int group, int quad, int slice, int slices,
                       bool plain) {
    Corner corners[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        corners[i] = corner_of(window, min(first_pixel + i, window.out_pixels - 1));
    }
    const int pitch = product.filter_quads, tap_quads = 4 * product.depth_quads * pitch;
    int tap_weights = group * window.kernel_height * window.kernel_width * tap_quads + quad;
    for (int tap_y = 0; tap_y < window.kernel_height; tap_y++) {
        for (int tap_x = 0; tap_x < window.kernel_width; tap_x++, tap_weights += tap_quads) {
            int starts[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                starts[i] = group_index(window, product, corners[i], tap_y, tap_x, group, plain);
            }
#pragma unroll 2
            for (int inner = slice; inner < product.depth_quads; inner += slices) {
                const int at = tap_weights + 4 * inner * pitch;
                const Quad w0 = read_quad(weights, at), w1 = read_quad(weights, at + pitch);
                const Quad w2 = read_quad(weights, at + 2 * pitch);
                const Quad w3 = read_quad(weights, at + 3 * pitch);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const Quad in = read_channels(x, starts[i], inner, product.depth, plain);
                    sums[i] = accumulate(sums[i], in, w0, w1, w2, w3);
                }
            }
        }
    }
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
        sum_window(sums, x, weights, window, product, pixel, group, quad, slice, slices, plain);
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
