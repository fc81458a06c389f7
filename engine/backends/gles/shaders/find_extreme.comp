// The index of each line's largest element or, with `direction` -1, its smallest. One invocation
// takes a whole line, and the first NaN beats everything.

#define OWN_ARGUMENTS float direction; int wide_indices;
#include "lines.glsl"

void main() {
    Part part = own_part();
    if (part.stop == 0) return;
    float best = -INFINITY;
    int found = 0;
    FOR_POSITIONS {
        float value = args.direction * LOAD(x, HERE);
        if (!is_nan(best) && (is_nan(value) || value > best)) {
            best = value;
            found = position;
        }
    }
    int word = args.y.line * (LINE / 4) + (part.line << args.wide_indices);
    y.words[word] = uint(found);
    if (args.wide_indices != 0) y.words[word + 1] = 0u;
}
