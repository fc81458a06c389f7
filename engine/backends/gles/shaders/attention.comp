// softmax(scale · q k + mask) v, whose scores never leave shared memory. All is float32, and each
// query, key and value is a run of whole quads.
//
// A work-group makes a band, taking GROUP keys at a time. First each invocation scores one key.
// Then it adds a slice of the keys to one quad of columns, relative to the slice's highest score so
// far. The slices meet at the end.

#include "matrices.glsl"

layout(binding = 0) restrict readonly buffer Q { vec4 quads[]; } q;
layout(binding = 1) restrict readonly buffer K { vec4 quads[]; } k;
layout(binding = 2) restrict readonly buffer V { vec4 quads[]; } v;
layout(binding = 3) restrict buffer Y { uint words[]; } y;
#if BINDINGS > 4
layout(binding = 4) restrict readonly buffer Mask { uint words[]; } mask;
#endif
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage q, k, v, y, mask;
    Layout of_q, of_k, of_v, of_y, of_mask;
    Sizes sizes;
    float scale;
    int masked, lane_bits;
} args;
#include "launch.glsl"

#define LOWEST -3.402823466e38
#define SCORES GROUP  // where they start in `scratch`, after the queries

shared vec4 scratch[4 * GROUP], peaks[ATTENTION_SLICES], totals[ATTENTION_SLICES];

vec4 scores_of(int key, Band band) {
    int start = (matrix_start(args.of_k, band) + key * args.of_k.column) / 4;
    vec4 scores = vec4(0.0);
    for (int i = 0; i < args.sizes.depth; i += 4) {
        mat4 queries = mat4(scratch[i], scratch[i + 1], scratch[i + 2], scratch[i + 3]);
        scores += LOAD_QUAD(k, start + i / 4) * queries;
    }
    scores *= args.scale;
#if BINDINGS > 4
    ivec4 at = row_starts(args.of_mask, band) + key * args.of_mask.column;
    if (args.masked != 0) scores += LOAD_FOUR(mask, at);
#endif
    return scores;
}

void main() {
    int lane_bits = args.lane_bits, lane = ITEM & ((1 << lane_bits) - 1);
    int slice = ITEM >> lane_bits, slices = min(GROUP >> lane_bits, ATTENTION_SLICES);
    bool sums_values = slice < slices && 4 * lane < args.sizes.columns;
    Band band = band_of(args.sizes, GROUP_ID);
    int values = matrix_start(args.of_v, band) + 4 * lane;

    if (ITEM < args.sizes.depth) {
        int start = row_starts(args.of_q, band).x + min(ITEM & 3, band.count - 1) * args.of_q.row;
        scratch[ITEM] = LOAD_QUAD(q, (start + ITEM) / 4);
    }
    mat4 sums = mat4(0.0);
    vec4 peak = vec4(LOWEST), total = vec4(0.0);
    SYNCHRONIZE();
    for (int first = 0; first < args.sizes.keys; first += GROUP) {
        int count = min(args.sizes.keys - first, GROUP);
        if (ITEM < count) scratch[SCORES + ITEM] = scores_of(first + ITEM, band);
        SYNCHRONIZE();
        if (sums_values) {
            vec4 old_peak = peak;
            for (int each = slice; each < count; each += slices) {
                peak = max(peak, scratch[SCORES + each]);
            }
            vec4 kept = exp(old_peak - peak);
            total *= kept;
            sums = matrixCompMult(sums, outerProduct(vec4(1.0), kept));
            for (int each = slice; each < count; each += slices) {
                vec4 weights = exp(scratch[SCORES + each] - peak);
                vec4 value = LOAD_QUAD(v, (values + (first + each) * args.of_v.row) / 4);
                total += weights;
                sums += outerProduct(value, weights);
            }
        }
        SYNCHRONIZE();
    }

    for (int row = 0; row < 4; row++) scratch[row * GROUP + ITEM] = sums[row];
    if (sums_values && lane == 0) {
        peaks[slice] = peak;
        totals[slice] = total;
    }
    SYNCHRONIZE();
    int row = slice;
    if (row >= band.count || 4 * lane >= args.sizes.columns) return;
    float highest = LOWEST, whole = 0.0;
    vec4 sum = vec4(0.0);
    for (int each = 0; each < slices; each++) highest = max(highest, peaks[each][row]);
    for (int each = 0; each < slices; each++) {
        float weight = exp(peaks[each][row] - highest);
        whole += weight * totals[each][row];
        sum += weight * scratch[row * GROUP + (each << lane_bits) + lane];
    }
    int start = row_starts(args.of_y, band).x + row * args.of_y.row + 4 * lane * args.of_y.column;
    store_row(start, args.of_y.column, 4, sum / whole);
}
