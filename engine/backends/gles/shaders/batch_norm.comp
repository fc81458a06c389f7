// Batch normalization. Each channel has a mean, a factor and a shift.

layout(binding = 0) restrict readonly buffer X { uint words[]; } x;
layout(binding = 1) restrict buffer Y { uint words[]; } y;
layout(binding = 2) restrict readonly buffer Statistics { float statistics[]; };
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage x, y;
    int count, channels;
    Activation activation;
} args;
#include "launch.glsl"

void main() {
    int index = GLOBAL_ID, at = 3 * (index % args.channels);
    if (index >= args.count) return;
    float value = (LOAD(x, index) - statistics[at]) * statistics[at + 1] + statistics[at + 2];
    store(index, activate(args.activation, value));
}
