// Standardizes each line or, unless `centred`, scales it to unit length.

#define OWN_ARGUMENTS int per_position, centred; float eps;
#include "lines.glsl"

layout(binding = 2) restrict readonly buffer Factors { vec2 factors[]; };  // gamma and beta

void main() {
    Part part = own_part();
    bool centred = args.centred != 0;
    // Summing differences from the first element keeps an offset from costing digits.
    float size = float(args.lines.size), first = 0.0, total = 0.0, spread = 0.0;
    if (centred && part.stop > 0) first = LOAD(x, part.start);
    FOR_POSITIONS total += LOAD(x, HERE) - first;
    total = across_slices(REDUCTION_SUM, total);
    float mean = centred ? first + total / size : 0.0;
    FOR_POSITIONS {
        float deviation = LOAD(x, HERE) - mean;
        spread += deviation * deviation;
    }
    spread = across_slices(REDUCTION_SUM, spread);
    float scale = inversesqrt(centred ? spread / size + args.eps : larger(spread, args.eps));
    FOR_POSITIONS {
        vec2 factor = factors[position * args.per_position];
        store(HERE, (LOAD(x, HERE) - mean) * scale * factor.x + factor.y);
    }
}
