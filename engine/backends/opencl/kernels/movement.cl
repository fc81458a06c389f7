// Everything that only moves elements: transposes, slices, joins, pads and block rearrangements.
//
// The work-items cover a box. For each position on each of its axes, innermost axis first,
// `offsets` says what that adds to the index in the source and in the target. A negative source is
// padding.

// `width` is the size of elements that are copied as they are, or 0 if they change type.
KERNEL move(TENSOR(x), TENSOR(y), int count, Axes box, global const int2 *offsets, int width,
            float padding) {
    OPEN(x);
    OPEN(y);
    uint rest = get_global_id(0);
    if (rest >= (uint)count) return;
    int2 at = 0;
    int signs = 0;
#pragma unroll
    for (int axis = 0; axis < MAX_RANK; axis++) {
        const uint size = box.each[axis].x;
        if (size) {
            const uint outer = rest / size;
            const int2 offset = offsets[rest - outer * size];
            at += offset;
            signs |= offset.x;
            offsets += size;
            rest = outer;
        }
    }
    if (signs < 0 || width == 0) store(y, at.y, signs < 0 ? padding : load(x, at.x));
    else if (width == 4) ((global uint *)y.data)[at.y] = ((global const uint *)x.data)[at.x];
    else if (width == 2) ((global ushort *)y.data)[at.y] = ((global const ushort *)x.data)[at.x];
    else if (width == 1) y.data[at.y] = x.data[at.x];
    else ((global uint2 *)y.data)[at.y] = ((global const uint2 *)x.data)[at.x];
}
