// Everything that only moves elements, by a table of offsets for each axis of a box.
// A negative source is padding.

layout(binding = 0) restrict readonly buffer X { uint words[]; } x;
layout(binding = 1) restrict buffer Y { uint words[]; } y;
layout(binding = 2) restrict readonly buffer Offsets { ivec2 offsets[]; };
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage x, y;
    int count;
    ivec4 box[MAX_RANK];  // innermost first: the size, or 0 past the last
    int width;
    float padding;
} args;
#include "launch.glsl"

void main() {
    int rest = GLOBAL_ID, first = 0, signs = 0;
    if (rest >= args.count) return;
    ivec2 at = ivec2(0);
    for (int axis = 0; axis < MAX_RANK && args.box[axis].x > 0; axis++) {
        int size = args.box[axis].x, outer = quotient(rest, size);
        ivec2 offset = offsets[first + rest - outer * size];
        at += offset;
        signs |= offset.x;
        first += size;
        rest = outer;
    }
    float value = args.padding;
    if (signs >= 0) value = LOAD(x, at.x);
    store(at.y, value);
}
