// What follows each shader's `args` and its output `y`: its place in the launch, and storing.

// A dispatch may have only 65,535 work-groups, so a launch can take several.
#define GROUP_ID (args.first_group + int(gl_WorkGroupID.x))
#define ITEM int(gl_LocalInvocationID.x)
#define GLOBAL_ID (GROUP_ID * GROUP + ITEM)

// Rounded here to the nearest even, since packHalf2x16 may round as it likes.
uint half_bits(float value) {
    uint bits = floatBitsToUint(value);
    float rounded = uintBitsToFloat((bits + 0xfffu + (bits >> 13 & 1u)) & ~0x1fffu);
    if (is_nan(value)) return 0x7e00u;
    if (abs(rounded) > 65504.0) return bits >> 16 & 0x8000u | 0x7c00u;
    if (abs(value) >= 1.0 / 16384.0) return packHalf2x16(vec2(rounded, 0.0));
    return bits >> 16 & 0x8000u | uint(roundEven(abs(value) * 16777216.0));
}

void store(int index, float value) {
    int word = word_of(args.y, index);
    if (args.y.type == TYPE_FLOAT16) {
        // Another invocation may be writing the word's other half.
        int shift = 16 * (index & 1);
        atomicAnd(y.words[word], ~(0xffffu << shift));
        atomicOr(y.words[word], half_bits(value) << shift);
    } else {
        y.words[word] = floatBitsToUint(value);
    }
}

// Stores the first `count` values, `stride` apart.
void store_row(int index, int stride, int count, vec4 values) {
    for (int lane = 0; lane < count; lane++, values = values.yzwx) {
        store(index + lane * stride, values.x);
    }
}

// Stores a whole quad of a float32 tensor.
void store_floats(int quad, vec4 values) {
    int word = args.y.line * (LINE / 4) + 4 * quad;
    uvec4 bits = floatBitsToUint(values);
    y.words[word] = bits.x;
    y.words[word + 1] = bits.y;
    y.words[word + 2] = bits.z;
    y.words[word + 3] = bits.w;
}
