// One number from each line.

#define OWN_ARGUMENTS int operation;
#include "lines.glsl"

void main() {
    Part part = own_part();
    int operation = args.operation, done = 0;
    // Blocks keep a long sum accurate. A compiler would simplify Kahan's compensation away.
    float value = neutral(operation), block = value;
    FOR_POSITIONS {
        block = combine(operation, block, LOAD(x, HERE));
        if ((++done & 63) == 0) {
            value = combine(operation, value, block);
            block = neutral(operation);
        }
    }
    value = across_slices(operation, combine(operation, value, block));
    if (part.slice == 0 && part.stop > 0) {
        store(part.line, operation == REDUCTION_MEAN ? value / float(part.stop) : value);
    }
}
