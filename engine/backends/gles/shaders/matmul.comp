// The product of two computed matrices. An invocation makes four columns of a band.

#include "matrices.glsl"

layout(binding = 0) restrict readonly buffer A { uint words[]; } a;
layout(binding = 1) restrict readonly buffer B { uint words[]; } b;
layout(binding = 2) restrict buffer Y { uint words[]; } y;
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage a, b, y;
    Layout of_a, of_b, of_y;
    Sizes sizes;
    Activation activation;
    float scale;
    int count;
} args;
#include "launch.glsl"

void main() {
    int index = GLOBAL_ID, width = args.sizes.columns, across = (width + 3) / 4;
    if (index >= args.count) return;
    Band band = band_of(args.sizes, quotient(index, across));
    int first = 4 * (index % across);
    ivec4 columns = min(first + LANES, width - 1);
    ivec4 in_a = row_starts(args.of_a, band);
    ivec4 in_b = matrix_start(args.of_b, band) + columns * args.of_b.column;
    mat4 sums = mat4(0.0);
    for (int inner = 0; inner < args.sizes.depth; inner++) {
        sums += outerProduct(LOAD_FOUR(b, in_b), LOAD_FOUR(a, in_a));
        in_a += args.of_a.column;
        in_b += args.of_b.row;
    }
    int start = row_starts(args.of_y, band).x + first * args.of_y.column;
    for (int row = 0; row < band.count; row++) {
        store_row(start + row * args.of_y.row, args.of_y.column, min(width - first, 4),
                  activate(args.activation, args.scale * sums[0]));
        sums = mat4(sums[1], sums[2], sums[3], sums[3]);
    }
}
