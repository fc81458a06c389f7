// Layers in which each output element is made from a part of one channel: pools and resizing.

// How many taps of one axis lie before `edge`.
INLINE int taps_before(int edge, int origin, int dilation, int taps) {
    return min((max(edge - origin, 0) + dilation - 1) / dilation, taps);
}

// With `count_padding`, an average also counts the padding, which ends at `bottom` and `right`.
KERNEL pool(TENSOR(x), TENSOR(y), Window window, int kind, int count_padding, int bottom,
            int right) {
    OPEN(x);
    OPEN(y);
    const uint index = get_global_id(0), pixel = index / (uint)window.channels;
    if (pixel >= (uint)window.out_pixels) return;
    const int channel = index - pixel * window.channels;
    const Corner corner = corner_of(window, pixel);
#define ROWS_BEFORE(edge) taps_before(edge, corner.y, window.dilation_y, window.kernel_height)
#define COLUMNS_BEFORE(edge) taps_before(edge, corner.x, window.dilation_x, window.kernel_width)
    const int first_y = ROWS_BEFORE(0), stop_y = ROWS_BEFORE(window.height);
    const int first_x = COLUMNS_BEFORE(0), stop_x = COLUMNS_BEFORE(window.width);

    float largest = -INFINITY, total = 0.0f;
    for (int tap_y = first_y; tap_y < stop_y; tap_y++) {
        float row_total = 0.0f;  // summing row by row keeps a large window accurate
        for (int tap_x = first_x; tap_x < stop_x; tap_x++) {
            const float value = load(x, tap_index(window, corner, tap_y, tap_x) + channel);
            largest = value > largest || isnan(value) ? value : largest;
            row_total += kind == POOL_L2 ? value * value : value;
        }
        total += row_total;
    }

    float count = (float)(stop_y - first_y) * (stop_x - first_x);
    if (kind == POOL_MAX) {
        store(y, index, count > 0.0f ? largest : 0.0f);
        return;
    }
    if (count_padding) {
        count = (float)ROWS_BEFORE(window.height + bottom) * COLUMNS_BEFORE(window.width + right);
    }
    const float mean = total / fmax(count, 1.0f);
    store(y, index, kind == POOL_L2 ? sqrt(mean) : mean);
}

typedef struct {
    int index;
    float weight;
} Tap;

// The window's kernel is the number of taps that each output row and column has in its table.
KERNEL resize(TENSOR(x), TENSOR(y), Window window, global const Tap *rows,
              global const Tap *columns) {
    OPEN(x);
    OPEN(y);
    const uint index = get_global_id(0), pixel = index / (uint)window.channels;
    if (pixel >= (uint)window.out_pixels) return;
    const int channel = index - pixel * window.channels;
    const Corner corner = corner_of(window, pixel);
    rows += corner.y * window.kernel_height;
    columns += corner.x * window.kernel_width;

    float total = 0.0f;
    for (int i = 0; i < window.kernel_height; i++) {
        const int start = (corner.image_row + rows[i].index) * window.width;
        float blend = 0.0f;
        for (int j = 0; j < window.kernel_width; j++) {
            const int at = (start + columns[j].index) * window.channels + channel;
            blend += columns[j].weight * load(x, at);
        }
        total += rows[i].weight * blend;
    }
    store(y, index, total);
}
