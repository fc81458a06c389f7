// A function of two tensors, which broadcast.

layout(binding = 0) restrict readonly buffer A { uint words[]; } a;
layout(binding = 1) restrict readonly buffer B { uint words[]; } b;
layout(binding = 2) restrict buffer Y { uint words[]; } y;
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage a, b, y;
    int count;
    ivec4 axes[MAX_RANK];  // innermost first: the size, or 0 past the last, and the two strides
    int operation;
    Activation activation;
} args;
#include "launch.glsl"

// GLSL's pow is undefined unless the base is positive.
float power(float base, float exponent) {
    if (exponent == 0.0 || base == 1.0) return 1.0;
    if (is_nan(base) || is_nan(exponent)) return NAN;
    float size = base != 0.0 ? pow(abs(base), exponent) : exponent > 0.0 ? 0.0 : INFINITY;
    if (base >= 0.0) return size;
    return exponent != floor(exponent) ? NAN : mod(exponent, 2.0) == 1.0 ? -size : size;
}

float apply(float a, float b) {
    switch (args.operation) {
        case BINARY_ADD: return a + b;
        case BINARY_SUB: return a - b;
        case BINARY_MUL: return a * b;
        case BINARY_DIV: return a / b;
        case BINARY_MAXIMUM: return larger(a, b);
        case BINARY_MINIMUM: return smaller(a, b);
        case BINARY_SQUARED_DIFFERENCE: return (a - b) * (a - b);
        case BINARY_POWER: return power(a, b);
        case EXTRA_PRELU: return a < 0.0 ? a * b : a;
    }
    return NAN;
}

void main() {
    int index = GLOBAL_ID, rest = index;
    if (index >= args.count) return;
    ivec2 at = ivec2(0);
    for (int axis = 0; axis < MAX_RANK && args.axes[axis].x > 0; axis++) {
        int outer = quotient(rest, args.axes[axis].x);
        at += (rest - outer * args.axes[axis].x) * args.axes[axis].yz;
        rest = outer;
    }
    store(index, activate(args.activation, apply(LOAD(a, at.x), LOAD(b, at.y))));
}
