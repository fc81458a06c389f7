// Tensors and activations, which every library starts with.
//
// The build defines GROUP, the size of all work-groups (a power of two), and the codes of
// definitions.py: TYPE_*, FUNCTION_* and so on. All ranges have one dimension.

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))

// A tensor takes two arguments: a buffer, and where and how the elements lie in it.
#define TENSOR(name) global uchar *name##_buffer, Storage name##_storage
#define OPEN(name) const Tensor name = open_tensor(name##_buffer, name##_storage)

typedef struct {
    uint line;  // the offset, in units of LINE bytes
    int type;
    float scale, zero_point;
} Storage;

typedef struct {
    global uchar *data;
    int type;
    float scale, zero_point;
} Tensor;

typedef struct {
    int function;
    float a, b;
} Activation;

typedef struct {
    int height, width, channels;
    int out_height, out_width, out_pixels;  // out_pixels spans the batch
    int kernel_height, kernel_width;
    int stride_y, stride_x, dilation_y, dilation_x;
    int top, left;
} Window;

// A box's axes, innermost first. Each has its size in x, which is 0 past the last.
typedef struct {
    int4 each[MAX_RANK];
} Axes;

// Where the first tap of an output pixel falls, and the first row of its image in the batch.
typedef struct {
    int y, x, image_row;
} Corner;

INLINE Tensor open_tensor(global uchar *buffer, Storage storage) {
    Tensor tensor;
    tensor.data = buffer + (size_t)storage.line * LINE;
    tensor.type = storage.type;
    tensor.scale = storage.scale;
    tensor.zero_point = storage.zero_point;
    return tensor;
}

INLINE Corner corner_of(Window window, uint pixel) {
    const uint row = pixel / (uint)window.out_width, image = row / (uint)window.out_height;
    Corner corner;
    corner.y = (int)(row - image * window.out_height) * window.stride_y - window.top;
    corner.x = (int)(pixel - row * window.out_width) * window.stride_x - window.left;
    corner.image_row = image * window.height;
    return corner;
}

// The index of the first channel under a tap, or -1 in the padding.
INLINE int tap_index(Window window, Corner corner, int tap_y, int tap_x) {
    const uint y = corner.y + tap_y * window.dilation_y, x = corner.x + tap_x * window.dilation_x;
    const bool inside = (y < (uint)window.height) & (x < (uint)window.width);
    return inside ? (int)(((corner.image_row + y) * window.width + x) * window.channels) : -1;
}

// An element as a real number.
INLINE float load(Tensor tensor, int index) {
    if (tensor.type == TYPE_FLOAT32) return ((global const float *)tensor.data)[index];
    if (tensor.type == TYPE_FLOAT16) return vload_half(index, (global const half *)tensor.data);
    const int stored = tensor.type == TYPE_UINT8  ? tensor.data[index]
                       : tensor.type == TYPE_INT8 ? ((global const char *)tensor.data)[index]
                                                  : ((global const short *)tensor.data)[index];
    return (stored - tensor.zero_point) * tensor.scale;
}

INLINE void store(Tensor tensor, int index, float real) {
    if (tensor.type == TYPE_FLOAT32) {
        ((global float *)tensor.data)[index] = real;
    } else if (tensor.type == TYPE_FLOAT16) {
        vstore_half_rte(real, index, (global half *)tensor.data);
    } else {
        const float steps = isnan(real) ? 0.0f : round(real / tensor.scale);
        const int stored = (int)clamp(steps + tensor.zero_point, -32768.0f, 32767.0f);
        if (tensor.type == TYPE_UINT8) tensor.data[index] = clamp(stored, 0, 255);
        else if (tensor.type == TYPE_INT8) tensor.data[index] = clamp(stored, -128, 127);
        else ((global short *)tensor.data)[index] = stored;
    }
}

// Unlike fmin and fmax, comparisons let a NaN through.
INLINE float4 bounded(float4 x, float low, float high) {
    x = x < low ? (float4)low : x;
    return x > high ? (float4)high : x;
}

INLINE float4 activate(Activation activation, float4 x) {
    const float a = activation.a, b = activation.b;
    if (activation.function == FUNCTION_BOUNDED_RELU) return bounded(x, b, a);
    switch (activation.function) {
        case FUNCTION_LEAKY_RELU: return x > 0.0f ? x : a * x;
        case FUNCTION_SIGMOID: return 1.0f / (1.0f + exp(-x));
        case FUNCTION_SILU: return x / (1.0f + exp(-x));
        case FUNCTION_TANH: return a * tanh(b * x);
        case FUNCTION_LINEAR: return a * x + b;
        case FUNCTION_SOFT_RELU: return bounded(x, 0.0f, INFINITY) + log1p(exp(-fabs(x)));
        case FUNCTION_ABS: return fabs(x);
        case FUNCTION_SQRT: return sqrt(x);
        case FUNCTION_SQUARE: return x * x;
        case FUNCTION_ELU: return x >= 0.0f ? x : a * expm1(x);
        case FUNCTION_HARD_SWISH: return x * bounded(x + 3.0f, 0.0f, 6.0f) / 6.0f;
        case FUNCTION_HARD_SIGMOID: return bounded(a * x + b, 0.0f, 1.0f);
        case FUNCTION_GELU: return 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
        case FUNCTION_GELU_TANH:
            return 0.5f * x * (1.0f + tanh(0.7978845608f * (x + 0.044715f * x * x * x)));
        default: return NAN;
    }
}
