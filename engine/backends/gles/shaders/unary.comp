// A function of each element. Types are arguments, so it also converts.

layout(binding = 0) restrict readonly buffer X { uint words[]; } x;
layout(binding = 1) restrict buffer Y { uint words[]; } y;
layout(binding = 0) uniform Arguments {
    int first_group;
    Storage x, y;
    int count, operation;
    Activation activation;
} args;
#include "launch.glsl"

// sin(x + phase · π). GLSL's own may have only three digits.
float sine(float x, float phase) {
    float turns = roundEven(x * 0.3183098862 + phase), k = turns - phase;
    // π in three parts, whose products are exact. The clamps keep a compiler from joining them.
    float r = clamp(x - k * 3.140625, -1e30, 1e30);
    r = clamp(r - k * 9.67502593994e-4, -1e30, 1e30) - k * 1.50995799098e-7;
    float s = r * r, tail = 1.0 - s / 42.0 * (1.0 - s / 72.0 * (1.0 - s / 110.0));
    float value = r * (1.0 - s / 6.0 * (1.0 - s / 20.0 * tail));
    return mod(turns, 2.0) == 0.0 ? value : -value;
}

float apply(float x) {
    if (is_nan(x)) return x;
    switch (args.operation) {
        case UNARY_ABS: return abs(x);
        case UNARY_RSQRT: return x < 0.0 ? NAN : x == 0.0 ? 1.0 / x : inversesqrt(x);
        case UNARY_SQRT: return root(vec4(x)).x;
        case UNARY_EXP: return exp(x);
        case UNARY_NEG: return -x;
        case UNARY_LOG: return x < 0.0 ? NAN : x == 0.0 ? -INFINITY : log(x);
        case UNARY_SIN: return abs(x) < 1e5 ? sine(x, 0.0) : sin(x);
        case UNARY_COS: return abs(x) < 1e5 ? sine(x, 0.5) : cos(x);
        case UNARY_CEIL: return ceil(x);
        case UNARY_ERF: return erf(vec4(x)).x;
        case UNARY_RECIPROCAL: return 1.0 / x;
        case UNARY_ROUND: return roundEven(x);
        case UNARY_SIGN: return sign(x);
        case EXTRA_FLOOR: return floor(x);
    }
    return x;
}

void main() {
    int index = GLOBAL_ID;
    if (index < args.count) store(index, activate(args.activation, apply(LOAD(x, index))));
}
