// Pooling. With `count_padding`, an average counts the padding, which ends at `bottom` and `right`.

layout(binding = 0) restrict readonly buffer X { uint words[]; } x;
layout(binding = 1) restrict buffer Y { uint words[]; } y;
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage x, y;
    Window window;
    int kind, count_padding, bottom, right;
} args;
#include "launch.glsl"

// How many taps of each axis lie before `edge`.
ivec2 taps_before(ivec2 edge, ivec3 corner) {
    ivec2 dilation = ivec2(args.window.dilation_y, args.window.dilation_x);
    ivec2 taps = ivec2(args.window.kernel_height, args.window.kernel_width);
    return min((max(edge - corner.xy, 0) + dilation - 1) / dilation, taps);
}

void main() {
    int index = GLOBAL_ID, pixel = quotient(index, args.window.channels);
    if (pixel >= args.window.out_pixels) return;
    int channel = index - pixel * args.window.channels;
    ivec3 corner = corner_of(args.window, pixel);
    ivec2 image = ivec2(args.window.height, args.window.width);
    ivec2 first = taps_before(ivec2(0), corner), stop = taps_before(image, corner);

    float largest = -INFINITY, total = 0.0;
    for (int tap_y = first.x; tap_y < stop.x; tap_y++) {
        float row_total = 0.0;  // summing row by row keeps a large window accurate
        for (int tap_x = first.y; tap_x < stop.y; tap_x++) {
            int at = tap_index(args.window, corner, tap_y, tap_x) + channel;
            float value = LOAD(x, at);
            largest = larger(largest, value);
            row_total += args.kind == POOL_L2 ? value * value : value;
        }
        total += row_total;
    }

    vec2 taps = vec2(stop - first);
    if (args.kind == POOL_MAX) {
        store(index, taps.x * taps.y > 0.0 ? largest : 0.0);
        return;
    }
    if (args.count_padding != 0) {
        taps = vec2(taps_before(image + ivec2(args.bottom, args.right), corner));
    }
    float mean = total / max(taps.x * taps.y, 1.0);
    store(index, args.kind == POOL_L2 ? sqrt(mean) : mean);
}
