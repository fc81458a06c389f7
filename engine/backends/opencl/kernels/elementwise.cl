// Layers with a work-item for each output element. Types are arguments, so these also convert.

INLINE float apply_unary(int operation, float x, float step) {
    switch (operation) {
        case UNARY_ABS: return fabs(x);
        case UNARY_RSQRT: return 1.0f / sqrt(x);
        case UNARY_SQRT: return sqrt(x);
        case UNARY_EXP: return exp(x);
        case UNARY_NEG: return -x;
        case UNARY_LOG: return log(x);
        case UNARY_SIN: return sin(x);
        case UNARY_CEIL: return ceil(x);
        case UNARY_COS: return cos(x);
        case UNARY_ERF: return erf(x);
        case UNARY_RECIPROCAL: return 1.0f / x;
        case UNARY_ROUND: return rint(x);
        case UNARY_SIGN: return isnan(x) ? x : sign(x);
        case EXTRA_FLOOR: return floor(x);
        case EXTRA_NEAREST_EVEN_STEP: return rint(x / step) * step;
        default: return x;
    }
}

KERNEL unary(TENSOR(x), TENSOR(y), int count, int operation, Activation activation) {
    OPEN(x);
    OPEN(y);
    const int index = get_global_id(0);
    if (index >= count) return;
    const float value = apply_unary(operation, load(x, index), y.scale);
    store(y, index, activate(activation, (float4)value).x);
}

INLINE float apply_binary(int operation, float a, float b) {
    switch (operation) {
        case BINARY_ADD: return a + b;
        case BINARY_SUB: return a - b;
        case BINARY_MUL: return a * b;
        case BINARY_DIV: return a / b;
        case BINARY_MAXIMUM: return a > b || isnan(a) ? a : b;
        case BINARY_MINIMUM: return a < b || isnan(a) ? a : b;
        case BINARY_SQUARED_DIFFERENCE: return (a - b) * (a - b);
        case BINARY_POWER: return pow(a, b);
        case EXTRA_PRELU: return a < 0.0f ? a * b : a;
        default: return NAN;
    }
}

// With its size, an axis has each operand's stride: 0 where that is broadcast.
KERNEL binary(TENSOR(a), TENSOR(b), TENSOR(y), int count, Axes axes, int operation,
              Activation activation) {
    OPEN(a);
    OPEN(b);
    OPEN(y);
    const int index = get_global_id(0);
    if (index >= count) return;
    uint rest = index, at_a = 0, at_b = 0;
#pragma unroll
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (axes.each[axis].x) {
            const uint outer = rest / (uint)axes.each[axis].x;
            const uint here = rest - outer * axes.each[axis].x;
            at_a += here * axes.each[axis].y;
            at_b += here * axes.each[axis].z;
            rest = outer;
        }
    }
    const float value = apply_binary(operation, load(a, at_a), load(b, at_b));
    store(y, index, activate(activation, (float4)value).x);
}

// Batch normalization. Each channel has a mean, a factor and a shift.
KERNEL batch_norm(TENSOR(x), TENSOR(y), int count, global const float *statistics, int channels,
                 Activation activation) {
    OPEN(x);
    OPEN(y);
    const int index = get_global_id(0);
    if (index >= count) return;
    const float3 channel = vload3(index % channels, statistics);
    const float value = (load(x, index) - channel.x) * channel.y + channel.z;
    store(y, index, activate(activation, (float4)value).x);
}
