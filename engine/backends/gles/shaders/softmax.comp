// The softmax of each line, or its logarithm.

#define OWN_ARGUMENTS float beta; int logarithm;
#include "lines.glsl"

void main() {
    Part part = own_part();
    // The peak is subtracted before beta multiplies, where a fused multiply-add changes nothing.
    float direction = sign(args.beta), beta = abs(args.beta), peak = -INFINITY, total = 0.0;
    FOR_POSITIONS peak = larger(peak, direction * LOAD(x, HERE));
    peak = across_slices(REDUCTION_MAX, peak);
    FOR_POSITIONS total += exp(beta * (direction * LOAD(x, HERE) - peak));
    total = across_slices(REDUCTION_SUM, total);
    FOR_POSITIONS {
        float shifted = beta * (direction * LOAD(x, HERE) - peak);
        store(HERE, args.logarithm != 0 ? shifted - log(total) : exp(shifted) / total);
    }
}
