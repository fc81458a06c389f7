// What the convolution kernels share: how operands are read and multiplied, and the work that is
// fused after the sum. Everything moves in quads of four channels.
//
// The build picks the operands: OPERANDS_FLOAT32, OPERANDS_FLOAT16 (with NATIVE_HALF if the device
// computes in it), OPERANDS_BYTES, or OPERANDS_MIXED for any input with float32 weights.

#if defined(OPERANDS_BYTES)

typedef int Operand;
typedef int4 Quad;
typedef int4 Sum;
#define TIMES(a, b) mul24((Quad)(a), b)

INLINE Sum widen(Quad quad) { return quad; }

// Flipping its top bit turns a signed byte into an unsigned one that is 128 larger.
INLINE int flip_of(Tensor tensor) { return tensor.type == TYPE_INT8 ? 128 : 0; }

INLINE Operand read_one(Tensor tensor, int index) {
    return (tensor.data[index] ^ flip_of(tensor)) - ((int)tensor.zero_point + flip_of(tensor));
}

INLINE Quad read_quad(Tensor tensor, int quad) {
    const int4 bytes = convert_int4(((global const uchar4 *)tensor.data)[quad]);
    return (bytes ^ flip_of(tensor)) - ((int)tensor.zero_point + flip_of(tensor));
}

#elif defined(OPERANDS_FLOAT16) && NATIVE_HALF

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Operand;
typedef half4 Quad;
typedef float4 Sum;  // a long sum in half would lose most of its digits
#define TIMES(a, b) ((a) * (b))

INLINE Sum widen(Quad quad) { return (Sum)(quad.x, quad.y, quad.z, quad.w); }

INLINE Operand read_one(Tensor tensor, int index) {
    return ((global const half *)tensor.data)[index];
}

INLINE Quad read_quad(Tensor tensor, int quad) { return ((global const half4 *)tensor.data)[quad]; }

#else

typedef float Operand;
typedef float4 Quad;
typedef float4 Sum;
#define TIMES(a, b) ((a) * (b))

INLINE Sum widen(Quad quad) { return quad; }

INLINE Operand read_one(Tensor tensor, int index) {
#if defined(OPERANDS_FLOAT32)
    return ((global const float *)tensor.data)[index];
#elif defined(OPERANDS_FLOAT16)
    return vload_half(index, (global const half *)tensor.data);
#else
    return load(tensor, index);
#endif
}

INLINE Quad read_quad(Tensor tensor, int quad) {
#if defined(OPERANDS_FLOAT16)
    return vloada_half4(quad, (global const half *)tensor.data);
#else
    return ((global const float4 *)tensor.data)[quad];
#endif
}

#endif

// Quad number `quad` of the `depth` channels that start at `index`. Zeros lie past them, and at a
// negative index.
//
// Each method has two kernels. The `plain` one takes channels in whole quads, of the weights' type,
// and no transposed convolution. Kept apart from the other, it needs far fewer registers.
INLINE Quad read_channels(Tensor x, int index, int quad, int depth, bool plain) {
    Quad value = 0;
    if (plain) {
        if (index >= 0) value = read_quad(x, (index >> 2) + quad);
    } else if (index >= 0) {
        const int first = index + 4 * quad, left = depth - 4 * quad;
        value.x = read_one(x, first);
        if (left > 1) value.y = read_one(x, first + 1);
        if (left > 2) value.z = read_one(x, first + 2);
        if (left > 3) value.w = read_one(x, first + 3);
    }
    return value;
}

// Adds four input channels, times the weights of each for four filters.
INLINE Sum accumulate(Sum sum, Quad x, Quad w0, Quad w1, Quad w2, Quad w3) {
    // Adding to the long sum once, not four times, keeps its rounding error down.
    return sum + widen(TIMES(x.x, w0) + TIMES(x.y, w1) + TIMES(x.z, w2) + TIMES(x.w, w3));
}

typedef struct {
    int groups;
    int depth, depth_quads;     // a group's input channels
    int filters, filter_quads;  // and its output channels
    int second_channels;        // of a residual or a gate; 0 if there is none
    int second_role;
    int has_slopes;
    int spread_y, spread_x;  // the stride of a transposed convolution, else 1
} Product;

// As tap_index, for a group's channels. A transposed convolution is an ordinary one over an image
// whose pixels are spread out, with zeros between them.
INLINE int group_index(Window window, Product product, Corner corner, int tap_y, int tap_x,
                       int group, bool plain) {
    if (!plain && (product.spread_y > 1 || product.spread_x > 1)) {
        const int y = corner.y + tap_y * window.dilation_y;
        const int x = corner.x + tap_x * window.dilation_x;
        corner.y = y % product.spread_y ? -1 : y / product.spread_y;
        corner.x = x % product.spread_x ? -1 : x / product.spread_x;
        tap_y = tap_x = 0;
    }
    const int index = tap_index(window, corner, tap_y, tap_x);
    return index < 0 ? index : index + group * product.depth;
}

// `factors` holds rows of one quad for each quad of filters: the biases, then for bytes the scales
// of the sums, then any slopes of a PReLU.
#define PRODUCT_ARGUMENTS                                                                   \
    TENSOR(x), TENSOR(weights), TENSOR(factors), TENSOR(y), TENSOR(second), Window window,  \
        Product product, Activation activation

#define PASS_ON(name) name##_buffer, name##_storage
#define PRODUCT_VALUES                                                                      \
    PASS_ON(x), PASS_ON(weights), PASS_ON(factors), PASS_ON(y), PASS_ON(second), window,    \
        product, activation

// Each buffer makes a launch dearer, so one that repeats another comes as a null pointer.
#define BESIDE(name, other) \
    open_tensor(name##_buffer ? name##_buffer : other##_buffer, name##_storage)

#define FINISH(sum, pixel, group, quad)                                                     \
    finish(sum, pixel, group, quad, (global const float4 *)BESIDE(factors, weights).data, \
           BESIDE(second, x), BESIDE(y, x), product, activation)

// Turns the sums for a quad of filters into outputs.
INLINE void finish(Sum sum, int pixel, int group, int quad, global const float4 *factors,
                   Tensor second, Tensor y, Product product, Activation activation) {
    const int row = product.groups * product.filter_quads;
    const int channel = group * product.filters + 4 * quad, left = product.filters - 4 * quad;
    factors += group * product.filter_quads + quad;
#if defined(OPERANDS_BYTES)
    float4 value = convert_float4(sum) * factors[row] + factors[0];
    factors += row;
#else
    float4 value = sum + factors[0];
#endif

    const int present = min(left, product.second_channels - channel);
    float4 other = 0.0f;
    if (present > 0) {
        global const float *terms =
            (global const float *)second.data + pixel * product.second_channels + channel;
        other = (float4)(terms[0], present > 1 ? terms[1] : 0.0f, present > 2 ? terms[2] : 0.0f,
                         present > 3 ? terms[3] : 0.0f);
    }
    if (product.second_role == SECOND_RESIDUAL) value += other;
    if (product.has_slopes) value = value < 0.0f ? value * factors[row] : value;
    value = activate(activation, value);
    if (product.second_role == SECOND_POST_ADD) value += other;
    if (product.second_role == SECOND_POST_MUL) value *= other;

    const int index = pixel * product.groups * product.filters + channel;
    if (y.type == TYPE_FLOAT32 && product.filters % 4 == 0) {
        ((global float4 *)y.data)[index >> 2] = value;
    } else {
        for (int lane = 0; lane < min(left, 4); lane++, value = value.yzwx) {
            store(y, index + lane, value.x);
        }
    }
}
