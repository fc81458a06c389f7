// What the products of computed matrices share. The matrices lie anywhere that strides can say, and
// work is shared out in bands of four rows.

struct Layout {
    ivec4 batch;  // the strides of the batch axes, innermost first
    int offset, row, column, unused;
};

// [rows, depth] by [depth, keys]. Attention goes on with [keys, columns]; else keys are columns.
struct Sizes {
    ivec4 batch;
    int rows, depth, keys, columns;
};

struct Band {
    ivec4 batch;
    ivec4 rows;  // the last is repeated past the end
    int count;   // of those that are real
};

Band band_of(Sizes sizes, int index) {
    int bands = (sizes.rows + 3) / 4, matrix = quotient(index, bands);
    int first = 4 * (index - matrix * bands);
    uvec4 size = uvec4(sizes.batch);
    uvec4 inside = uvec4(1u, size.x, size.x * size.y, size.x * size.y * size.z);
    return Band(ivec4(uint(matrix) / inside % size), min(first + LANES, sizes.rows - 1),
                min(sizes.rows - first, 4));
}

int matrix_start(Layout matrix, Band band) {
    ivec4 terms = matrix.batch * band.batch;
    return matrix.offset + terms.x + terms.y + terms.z + terms.w;
}

ivec4 row_starts(Layout matrix, Band band) {
    return matrix_start(matrix, band) + band.rows * matrix.row;
}
