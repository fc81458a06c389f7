// Products of computed matrices, which lie anywhere that strides can say. Work is shared out in
// bands of four rows.

typedef struct {
    int4 batch;  // the strides of the batch axes, innermost first
    int offset, row, column, unused;
} Layout;

// [rows, depth] by [depth, keys]. Attention goes on with [keys, columns]; else keys are columns.
typedef struct {
    int4 batch;
    int rows, depth, keys, columns;
} Sizes;

typedef struct {
    int4 batch;
    int4 rows;  // the last is repeated past the end
    int count;  // of those that are real
} Band;

INLINE Band band_of(Sizes sizes, uint index) {
    const uint bands = (sizes.rows + 3) / 4, matrix = index / bands;
    const int first = 4 * (index - matrix * bands);
    const uint4 size = convert_uint4(sizes.batch);
    const uint4 inside = (uint4)(1, size.x, size.x * size.y, size.x * size.y * size.z);
    Band band;
    band.batch = convert_int4(matrix / inside % size);
    band.rows = min(first + (int4)(0, 1, 2, 3), (int4)(sizes.rows - 1));
    band.count = min(sizes.rows - first, 4);
    return band;
}

INLINE int matrix_start(Layout layout, Band band) {
    const int4 terms = layout.batch * band.batch;
    return layout.offset + terms.x + terms.y + terms.z + terms.w;
}

INLINE int4 row_starts(Layout layout, Band band) {
    return matrix_start(layout, band) + band.rows * layout.row;
}

INLINE float4 load_four(Tensor tensor, int4 at) {
    return (float4)(load(tensor, at.x), load(tensor, at.y), load(tensor, at.z), load(tensor, at.w));
}

// Stores the first `count` values, `stride` apart.
INLINE void store_row(Tensor y, int index, int stride, int count, float4 values) {
    for (int lane = 0; lane < count; lane++, values = values.yzwx) {
        store(y, index + lane * stride, values.x);
    }
}

// Adds `row` times each of the four factors to the four sums.
INLINE void add_outer_product(float4 *sums, float4 factors, float4 row) {
    sums[0] += factors.x * row;
    sums[1] += factors.y * row;
    sums[2] += factors.z * row;
    sums[3] += factors.w * row;
}

// A work-item makes four columns of a band.
KERNEL matmul(TENSOR(a), TENSOR(b), TENSOR(y), Layout of_a, Layout of_b, Layout of_y, Sizes sizes,
              Activation activation, float scale, int count) {
    OPEN(a);
    OPEN(b);
    OPEN(y);
    const uint index = get_global_id(0), across = (sizes.columns + 3) / 4;
    if (index >= (uint)count) return;
    const Band band = band_of(sizes, index / across);
    const int first = 4 * (index % across);
    const int4 columns = min(first + (int4)(0, 1, 2, 3), (int4)(sizes.columns - 1));
    int4 in_a = row_starts(of_a, band), in_b = matrix_start(of_b, band) + columns * of_b.column;
    float4 sums[4] = {(float4)0, (float4)0, (float4)0, (float4)0};
    for (int inner = 0; inner < sizes.depth; inner++, in_a += of_a.column, in_b += of_b.row) {
        add_outer_product(sums, load_four(a, in_a), load_four(b, in_b));
    }
    const int start = row_starts(of_y, band).x + first * of_y.column;
    for (int row = 0; row < band.count; row++) {
        store_row(y, start + row * of_y.row, of_y.column, min(sizes.columns - first, 4),
                  activate(activation, scale * sums[0]));
#pragma unroll
        for (int i = 1; i < 4; i++) sums[i - 1] = sums[i];
    }
}

// softmax(scale · q k + mask) v, whose scores never leave local memory. All is float32, and each
// query, key and value is a run of whole quads.
//
// A work-group makes a band, taking GROUP keys at a time. First each work-item scores one key. Then
// it adds a slice of the keys to one quad of columns, relative to the slice's highest score so far.
// The slices meet at the end.
KERNEL attention(TENSOR(q), TENSOR(k), TENSOR(v), TENSOR(y), TENSOR(mask), Layout of_q, Layout of_k,
                 Layout of_v, Layout of_y, Layout of_mask, Sizes sizes, float scale, int masked,
                 int lane_bits) {
    local float4 shared[4 * GROUP], peaks[ATTENTION_SLICES], totals[ATTENTION_SLICES];
    local float4 *queries = shared, *scores = shared + GROUP;
    OPEN(q);
    OPEN(k);
    OPEN(v);
    OPEN(y);
    OPEN(mask);
    const int item = get_local_id(0), lane = item & ((1 << lane_bits) - 1);
    const int slice = item >> lane_bits, slices = min(GROUP >> lane_bits, ATTENTION_SLICES);
    const bool sums_values = slice < slices && 4 * lane < sizes.columns;
    const Band band = band_of(sizes, get_group_id(0));
    global const float4 *keys = (global const float4 *)k.data + matrix_start(of_k, band) / 4;
    global const float4 *values = (global const float4 *)v.data + matrix_start(of_v, band) / 4;

    if (item < sizes.depth) {
        const int start = row_starts(of_q, band).x + min(item % 4, band.count - 1) * of_q.row;
        queries[item] = ((global const float4 *)q.data)[start / 4 + item / 4];
    }
    float4 sums[4] = {(float4)0, (float4)0, (float4)0, (float4)0}, peak = -FLT_MAX, total = 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int first = 0; first < sizes.keys; first += GROUP) {
        const int count = min(sizes.keys - first, GROUP), key = first + item;
        if (item < count) {
            float4 score = 0.0f;
#pragma unroll 4
            for (int i = 0; i < sizes.depth; i += 4) {
                const float4 quad = keys[key * (of_k.column / 4) + i / 4];
                score += (float4)(dot(quad, queries[i]), dot(quad, queries[i + 1]),
                                  dot(quad, queries[i + 2]), dot(quad, queries[i + 3]));
            }
            score *= scale;
            if (masked) score += load_four(mask, row_starts(of_mask, band) + key * of_mask.column);
            scores[item] = score;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (sums_values) {
            const float4 old_peak = peak;
            for (int each = slice; each < count; each += slices) peak = fmax(peak, scores[each]);
            const float4 kept = exp(old_peak - peak);
            total *= kept;
            sums[0] *= kept.x, sums[1] *= kept.y, sums[2] *= kept.z, sums[3] *= kept.w;
#pragma unroll 4
            for (int each = slice; each < count; each += slices) {
                const float4 weights = exp(scores[each] - peak);
                total += weights;
                add_outer_product(sums, weights, values[(first + each) * (of_v.row / 4) + lane]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

#pragma unroll
    for (int row = 0; row < 4; row++) shared[row * GROUP + item] = sums[row];
    if (sums_values && lane == 0) peaks[slice] = peak, totals[slice] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item >= band.count << lane_bits || 4 * lane >= sizes.columns) return;
    const int row = slice;
    float highest = -FLT_MAX, whole = 0.0f;
    float4 sum = 0.0f;
    for (int each = 0; each < slices; each++) {
        highest = fmax(highest, ((local float *)peaks)[4 * each + row]);
    }
    for (int each = 0; each < slices; each++) {
        const float weight = exp(((local float *)peaks)[4 * each + row] - highest);
        whole += weight * ((local float *)totals)[4 * each + row];
        sum += weight * shared[row * GROUP + (each << lane_bits) + lane];
    }
    const int start = row_starts(of_y, band).x + row * of_y.row + 4 * lane * of_y.column;
    store_row(y, start, of_y.column, 4, sum / whole);
}
