// The types and functions that every shader starts with.
//
// The build defines GROUP, the size of all work-groups (a power of two), and the codes of
// definitions.py. Each shader is the kernel of its name in ../../opencl/kernels, and takes the same
// arguments: buffers by their bindings, and all else in the uniform block `args`.
//
// Loads are unconditional where they can be, from a clamped index, and `mix` picks afterwards.
// NVIDIA's compiler keeps each `if` and `?:` as a branch, and loads in branches wait in turn.

precision highp float;
precision highp int;
layout(local_size_x = GROUP) in;
layout(std430) buffer;
layout(std140) uniform;

#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define LANES ivec4(0, 1, 2, 3)
#define SYNCHRONIZE() memoryBarrierShared(); barrier()

// Where and how a tensor's elements lie in its buffer.
struct Storage {
    int line;  // the offset, in units of LINE bytes
    int type;
    float scale, zero_point;
};

struct Activation {
    int function;
    float a, b;
};

struct Window {
    int height, width, channels;
    int out_height, out_width, out_pixels;  // out_pixels spans the batch
    int kernel_height, kernel_width;
    int stride_y, stride_x, dilation_y, dilation_x;
    int top, left;
};

// Unsigned division is the cheaper one.
int quotient(int count, int size) { return int(uint(count) / uint(size)); }

// Where the first tap of an output pixel falls: y, x, and the first row of its image in the batch.
ivec3 corner_of(Window window, int pixel) {
    int row = quotient(pixel, window.out_width), image = quotient(row, window.out_height);
    return ivec3((row - image * window.out_height) * window.stride_y - window.top,
                 (pixel - row * window.out_width) * window.stride_x - window.left,
                 image * window.height);
}

// The indices of the first channels at four places, or -1 in the padding.
ivec4 pixel_indices(Window window, ivec4 y, ivec4 x, ivec4 image_rows) {
    ivec4 outside = (y | x | (window.height - 1 - y) | (window.width - 1 - x)) >> 31;
    return ((image_rows + y) * window.width + x) * window.channels | outside;
}

// The same for one tap of one pixel.
int tap_index(Window window, ivec3 corner, int tap_y, int tap_x) {
    ivec2 at = corner.xy + ivec2(tap_y * window.dilation_y, tap_x * window.dilation_x);
    return pixel_indices(window, at.xxxx, at.yyyy, corner.zzzz).x;
}

// A function cannot take a buffer, so these are macros. A block that holds a tensor has the name of
// its Storage in `args`, and an array of `words` or of float32 `quads`.
#define LOAD(tensor, index) element(args.tensor, tensor.words[word_of(args.tensor, index)], index)
#define LOAD_FOUR(tensor, at) \
    vec4(LOAD(tensor, at.x), LOAD(tensor, at.y), LOAD(tensor, at.z), LOAD(tensor, at.w))
#define LOAD_QUAD(tensor, quad) tensor.quads[args.tensor.line * (LINE / 16) + (quad)]

int word_of(Storage tensor, int index) {
    return tensor.line * (LINE / 4) + (index >> int(tensor.type == TYPE_FLOAT16));
}

float element(Storage tensor, uint word, int index) {
    float as_half = unpackHalf2x16(word >> 16 * (index & 1)).x;
    return mix(uintBitsToFloat(word), as_half, tensor.type == TYPE_FLOAT16);
}

// Compilers may assume that there is no NaN, so it is told by its bits.
bvec4 is_nan(vec4 x) { return greaterThan(floatBitsToUint(x) & 0x7fffffffu, uvec4(0x7f800000u)); }
bool is_nan(float x) { return is_nan(vec4(x)).x; }

float larger(float a, float b) { return mix(mix(max(a, b), b, is_nan(b)), a, is_nan(a)); }
float smaller(float a, float b) { return -larger(-a, -b); }

vec4 bounded(vec4 x, float low, float high) { return mix(min(max(x, low), high), x, is_nan(x)); }

vec4 unless_negative(vec4 x, vec4 other) { return mix(x, other, lessThan(x, vec4(0.0))); }

// The next functions are not in GLSL, or lose their digits near zero there.

vec4 expm1(vec4 x) {
    vec4 tail = 1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0 + x * (1.0 / 5040.0)));
    vec4 series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * tail)));
    return mix(exp(x) - 1.0, series, lessThan(abs(x), vec4(0.25)));
}

// For x between 0 and 1.
vec4 log1p(vec4 x) {
    vec4 s = x / (2.0 + x), t = s * s;
    vec4 tail = 1.0 / 7.0 + t * (1.0 / 9.0 + t * (1.0 / 11.0 + t * (1.0 / 13.0)));
    return 2.0 * s * (1.0 + t * (1.0 / 3.0 + t * (0.2 + t * tail)));
}

vec4 hyperbolic_tangent(vec4 x) {
    vec4 rise = expm1(2.0 * bounded(x, -10.0, 10.0));
    return rise / (rise + 2.0);
}

// Taylor's series near zero, and Abramowitz and Stegun's formula 7.1.26 elsewhere.
vec4 erf(vec4 x) {
    vec4 s = x * x, t = 1.0 / (1.0 + 0.3275911 * abs(x));
    vec4 series = 1.0 - s * (1.0 / 3.0 - s * (0.1 - s * (1.0 / 42.0 - s / 216.0)));
    vec4 tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    vec4 far = 1.0 - t * (0.254829592 + t * (-0.284496736 + t * tail)) * exp(-s);
    return mix(sign(x) * far, 1.128379167 * x * series, lessThan(s, vec4(0.1)));
}

vec4 root(vec4 x) { return mix(sqrt(x), vec4(NAN), lessThan(x, vec4(0.0))); }

vec4 sigmoid(vec4 x) { return 1.0 / (1.0 + exp(-x)); }

vec4 activate(Activation activation, vec4 x) {
    float a = activation.a, b = activation.b;
    if (activation.function == FUNCTION_BOUNDED_RELU) return bounded(x, b, a);
    vec4 y = vec4(NAN);
    switch (activation.function) {
        case FUNCTION_LEAKY_RELU: y = unless_negative(x, a * x); break;
        case FUNCTION_SIGMOID: y = sigmoid(x); break;
        case FUNCTION_SILU: y = x * sigmoid(x); break;
        case FUNCTION_TANH: y = a * hyperbolic_tangent(b * x); break;
        case FUNCTION_LINEAR: y = a * x + b; break;
        case FUNCTION_SOFT_RELU: y = max(x, 0.0) + log1p(exp(-abs(x))); break;
        case FUNCTION_ABS: y = abs(x); break;
        case FUNCTION_SQRT: y = root(x); break;
        case FUNCTION_SQUARE: y = x * x; break;
        case FUNCTION_ELU: y = unless_negative(x, a * expm1(x)); break;
        case FUNCTION_HARD_SWISH: y = x * clamp(x + 3.0, 0.0, 6.0) / 6.0; break;
        case FUNCTION_HARD_SIGMOID: y = clamp(a * x + b, 0.0, 1.0); break;
        case FUNCTION_GELU: y = 0.5 * x * (1.0 + erf(x * 0.7071067812)); break;
        case FUNCTION_GELU_TANH: y = x * sigmoid(1.595769122 * x * (1.0 + 0.044715 * x * x)); break;
    }
    return mix(y, x, is_nan(x));
}

float activate(Activation activation, float x) { return activate(activation, vec4(x)).x; }
