// Resizing. The window's kernel is the number of taps that each output row and column has.

struct Tap {
    int index;
    float weight;
};

layout(binding = 0) restrict readonly buffer X { uint words[]; } x;
layout(binding = 1) restrict buffer Y { uint words[]; } y;
layout(binding = 2) restrict readonly buffer Rows { Tap rows[]; };
layout(binding = 3) restrict readonly buffer Columns { Tap columns[]; };
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage x, y;
    Window window;
} args;
#include "launch.glsl"

void main() {
    Window window = args.window;
    int index = GLOBAL_ID, pixel = quotient(index, window.channels);
    if (pixel >= window.out_pixels) return;
    int channel = index - pixel * window.channels;
    ivec3 corner = corner_of(window, pixel);

    float total = 0.0;
    for (int i = 0; i < window.kernel_height; i++) {
        Tap row = rows[corner.x * window.kernel_height + i];
        float blend = 0.0;
        for (int j = 0; j < window.kernel_width; j++) {
            Tap column = columns[corner.y * window.kernel_width + j];
            int at = ((corner.z + row.index) * window.width + column.index) * window.channels;
            blend += column.weight * LOAD(x, at + channel);
        }
        total += row.weight * blend;
    }
    store(index, total);
}
