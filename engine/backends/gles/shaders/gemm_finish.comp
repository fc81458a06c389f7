// Adds up the parts of a GEMM, which are `x`.

#undef OPERANDS_FLOAT16  // the parts are float32 quads, whatever was multiplied
#define PLAIN
#define OWN_ARGUMENTS int parts;
#include "products.glsl"

void main() {
    int groups = args.product.groups, quads = args.product.filter_quads;
    int index = GLOBAL_ID, count = args.window.out_pixels * groups * quads;
    if (index >= count) return;
    vec4 sum = vec4(0.0);
#define PART(n) LOAD_QUAD(x, (n) * count + index)
    ADD_ALL(sum, PART, args.parts);
    int run = quotient(index, quads), pixel = quotient(run, groups);
    finish(sum, pixel, run - pixel * groups, index - run * quads);
}
