// Depthwise convolution. A work-item makes one quad of channels of one pixel.
//
// It counts as a single group. Weights are [taps, filters], padded to quads.

// The usual case. With the size known, all 18 reads are under way before the first product.
INLINE Sum sum_3x3(Tensor x, Tensor weights, Window window, Corner corner, int quad, int quads) {
    Sum sum = 0;
#pragma unroll
    for (int tap = 0; tap < 9; tap++) {
        const int index = tap_index(window, corner, tap / 3, tap % 3);
        const Quad in = read_channels(x, index, quad, window.channels, true);
        sum += widen(TIMES(in, read_quad(weights, tap * quads + quad)));
    }
    return sum;
}

INLINE Sum sum_any(Tensor x, Tensor weights, Window window, Corner corner, int quad,
                   Product product, bool plain) {
    const int4 filters = min(4 * quad + (int4)(0, 1, 2, 3), (int4)(product.filters - 1));
    const int4 channels = filters / (product.filters / window.channels);
    Sum sum = 0;
    for (int tap_y = 0; tap_y < window.kernel_height; tap_y++) {
        for (int tap_x = 0; tap_x < window.kernel_width; tap_x++) {
            const int index = tap_index(window, corner, tap_y, tap_x);
            if (index < 0) continue;
            const Quad in = plain ? read_quad(x, (index >> 2) + quad)
                                  : (Quad)(read_one(x, index + channels.x),
                                           read_one(x, index + channels.y),
                                           read_one(x, index + channels.z),
                                           read_one(x, index + channels.w));
            const int tap = tap_y * window.kernel_width + tap_x;
            sum += widen(TIMES(in, read_quad(weights, tap * product.filter_quads + quad)));
        }
    }
    return sum;
}

INLINE void filter_channels(PRODUCT_ARGUMENTS, bool plain) {
    OPEN(x);
    OPEN(weights);
    const uint index = get_global_id(0), pixel = index / (uint)product.filter_quads;
    if (pixel >= (uint)window.out_pixels) return;
    const int quad = index - pixel * product.filter_quads;
    const Corner corner = corner_of(window, pixel);
    const bool usual = plain && window.kernel_height == 3 && window.kernel_width == 3;
    const Sum sum = usual ? sum_3x3(x, weights, window, corner, quad, product.filter_quads)
                          : sum_any(x, weights, window, corner, quad, product, plain);
    FINISH(sum, pixel, 0, quad);
}

// Plain also means a depth multiplier of 1.
KERNEL depthwise_plain(PRODUCT_ARGUMENTS) { filter_channels(PRODUCT_VALUES, true); }

KERNEL depthwise(PRODUCT_ARGUMENTS) { filter_channels(PRODUCT_VALUES, false); }
