/* Cache keys: the exact one, and a coarser one that small problems of every size share. */
#include "runtime.h"

enum { HEADER_WORDS = 2, NDIM_SHIFT = 32 };

/* A small problem is over in about the time that planning it would take. */
enum { SMALL_ELEMENTS = 1 << 18, SMALL_DEPTH = 256, SMALL_VOLUME = 1 << 24 };
enum { SMALL_SWEPT_BYTES = 1 << 19 };

/* _cpu/algorithms/small.py chooses between its two kernels on these same bounds. */
enum { FEW_LINES = 2, LONG_DOT = 16, SOME_LINES = 8, LONGER_DOT = 64 };
enum { COPIED_LINES = 4, LEAST_SIDE = 32, DEPTH_PER_SQUARE = 6 };

static uint64_t dtype_code(const PyArray_Descr *dtype) {
    return dtype ? (uint64_t)(dtype->type_num + 2) << 1 | !PyArray_ISNBO(dtype->byteorder) : 0;
}

static uint64_t operand_code(const Operand *operand) {
    return dtype_code(operand->dtype) | (uint64_t)operand->flags << 24 |
           (uint64_t)operand->ndim << NDIM_SHIFT;
}

static uint64_t *write_header(uint64_t *word, const Call *call) {
    *word++ = call->function | call->alpha_kind << 4 | call->beta_kind << 8 | call->activation << 12 |
              call->aliases << 16 | dtype_code(call->dtype) << 32;
    *word++ = call->threads | (uint64_t)call->kernel << 32;
    return word;
}

static inline uint64_t *write_operand(uint64_t *restrict word, const Operand *operand) {
    *word++ = operand->dtype ? operand_code(operand) : 0;
    for (int axis = 0; operand->dtype && axis < operand->ndim; axis++) {
        *word++ = operand->shape[axis];
        *word++ = operand->shape[axis] > 1 ? operand->strides[axis] : 0;
    }
    return word;
}

void exact_key(Key *key, const Call *call) {
    uint64_t *word = write_header(key->words, call);
#pragma GCC unroll 6
    for (int slot = 0; slot < SLOTS; slot++) word = write_operand(word, &call->operands[slot]);
    key->length = word - key->words;
}

/* Whether two exact keys agree on everything about their inputs. */
bool same_inputs(const Key *key, const uint64_t *other) {
    size_t i = HEADER_WORDS;
    for (int slot = 0; slot < OUT; slot++)
        for (size_t end = i + 1 + 2 * (key->words[i] >> NDIM_SHIFT); i < end; i++)
            if (key->words[i] != other[i]) return false;
    return true;
}

typedef struct {
    int64_t count, rows, cols;
    Steps steps;
} Matrix;

static Matrix as_matrix(const Operand *operand, bool vector_is_column) {
    Matrix matrix = {1, 1, 1, {0, 0, 0}};
    if (operand->ndim == 3 && (matrix.count = operand->shape[0]) > 1) matrix.steps.batch = operand->strides[0];
    int col = vector_is_column && operand->ndim == 1 ? -1 : operand->ndim - 1;
    int row = col < 0 ? operand->ndim - 1 : col - 1;
    if (row >= 0 && (matrix.rows = operand->shape[row]) > 1) matrix.steps.row = operand->strides[row];
    if (col >= 0 && (matrix.cols = operand->shape[col]) > 1) matrix.steps.col = operand->strides[col];
    return matrix;
}

static bool within(int64_t count, int64_t rows, int64_t cols) {
    return Py_MIN(count, Py_MIN(rows, cols)) > 0 && Py_MAX(count, Py_MAX(rows, cols)) <= SMALL_ELEMENTS &&
           count * rows * cols <= SMALL_ELEMENTS;
}

static bool suits_dots(const Geometry *geometry, const Call *call) {
    if (call->function > GEMM) return false;
    int64_t m = geometry->m, n = geometry->n, k = geometry->k, lines = Py_MIN(m, n);
    bool a_fits = geometry->steps[A].col == PyDataType_ELSIZE(call->operands[A].dtype);
    bool b_fits = geometry->steps[B].row == PyDataType_ELSIZE(call->operands[B].dtype);
    if (a_fits && b_fits) return (lines <= FEW_LINES && k >= LONG_DOT) || (lines <= SOME_LINES && k >= LONGER_DOT);
    int64_t copied = a_fits ? n : m, read = a_fits ? m : n;
    return (a_fits || b_fits) && geometry->count == 1 && copied <= COPIED_LINES &&
           Py_MIN(read, k) >= LEAST_SIDE && k >= DEPTH_PER_SQUARE * copied * copied;
}

static int laid_out_like_out(const Geometry *geometry) {
    int slots = 0;
    for (int slot = 0; slot < OUT; slot++)
        slots |= !memcmp(&geometry->steps[slot], &geometry->steps[OUT], sizeof(Steps)) << slot;
    return slots;
}

/* Roughly in multiply-adds; storing a result costs as much as a few. */
int64_t volume_of(const Geometry *geometry) {
    return geometry->count * geometry->m * geometry->n * Py_MAX(geometry->k, 16);
}

/* Fills in the geometry of a well-formed small call on matrices or one stack; false for any other. */
bool small_geometry(Geometry *geometry, const Call *call) {
    const Operand *operands = call->operands;
    bool is_product = call->function <= GEMM;
    if (call->function == GRAM) return false;

    Matrix x[SLOTS];
    int most_axes = is_product && operands[A].ndim > 1 && operands[B].ndim > 1 ? 3 : 2;
    bool is_column = is_product && operands[B].ndim == 1;
    for (int slot = 0; slot < SLOTS; slot++) {
        const Operand *operand = &operands[slot];
        if (operand->dtype && (operand->ndim > most_axes || operand->flags & PACKED)) return false;
        x[slot] = operand->dtype ? as_matrix(operand, is_column && slot != A) : (Matrix){1, 1, 1, {0, 0, 0}};
        geometry->steps[slot] = x[slot].steps;
    }

    int64_t count = x[A].count == 1 ? x[B].count : x[A].count, m, n, k = 1;
    int ndim;
    if (is_product) {
        m = x[A].rows, n = x[B].cols, k = x[A].cols;
        ndim = Py_MIN(3, operands[A].ndim + operands[B].ndim - 2);
        if (x[B].count != count && x[B].count != 1) return false;
        if (!operands[A].ndim || !operands[B].ndim || k != x[B].rows) return false;
        if (!within(x[A].count, m, k) || !within(x[B].count, k, n) || k > SMALL_DEPTH) return false;
    } else {
        m = x[A].rows == 1 ? x[B].rows : x[A].rows;
        n = x[A].cols == 1 ? x[B].cols : x[A].cols;
        ndim = operands[B].dtype ? Py_MAX(operands[A].ndim, operands[B].ndim) : operands[A].ndim;
    }
    if (!within(count, m, n)) return false;
    geometry->count = count, geometry->m = m, geometry->n = n, geometry->k = k;
    /* A small problem keeps one order of summation, which would bar bfloat16's own instruction, and
     * bar a stack of dot products with a shared factor from becoming one product. */
    bool is_shared = count > 1 && !(x[A].steps.batch && x[B].steps.batch);
    bool has_better_order = PyDataType_ISUSERDEF(operands[A].dtype) || (is_shared && suits_dots(geometry, call));
    if (volume_of(geometry) > (has_better_order ? TINY_VOLUME : SMALL_VOLUME)) return false;
    /* It would also bar a vector from sweeping a matrix beyond L2 a few rows at a time. */
    if (k > LONGER_DOT && Py_MIN(m, n) <= FEW_LINES && !suits_dots(geometry, call) &&
        Py_MAX(m, n) * k * PyDataType_ELSIZE(operands[m < n ? B : A].dtype) > SMALL_SWEPT_BYTES)
        return false;

    for (int slot = is_product ? C : A; slot < OUT; slot++) {
        if (!operands[slot].dtype) continue;
        if (operands[slot].ndim > ndim || (x[slot].count != count && x[slot].count != 1)) return false;
        if ((x[slot].rows != m && x[slot].rows != 1) || (x[slot].cols != n && x[slot].cols != 1))
            return false;
    }
    if (operands[OUT].dtype) {
        if (operands[OUT].ndim != ndim || x[OUT].count != count || x[OUT].rows != m || x[OUT].cols != n)
            return false;
        /* Whether `out` overlaps itself depends on more than the class says. */
        int64_t size = PyDataType_ELSIZE(operands[OUT].dtype);
        int64_t row = llabs(x[OUT].steps.row), col = llabs(x[OUT].steps.col);
        bool by_rows = (n == 1 || col >= size) && (m == 1 || row >= (n - 1) * col + size);
        bool by_cols = (m == 1 || row >= size) && (n == 1 || col >= (m - 1) * row + size);
        bool by_items = count == 1 || llabs(x[OUT].steps.batch) >= (m - 1) * row + (n - 1) * col + size;
        if (!(by_rows || by_cols) || !by_items) return false;
    }
    /* A sum has no order to keep, and its own plan can transpose in place. */
    return is_product || !(call->aliases & (OUT_IS_A | OUT_IS_B) & ~laid_out_like_out(geometry));
}

static uint64_t step_class(int64_t step, int64_t itemsize) { return step == 0 ? 0 : step == itemsize ? 1 : 2; }

void class_key(Key *key, const Call *call, const Geometry *geometry) {
    uint64_t *word = write_header(key->words, call);
    for (int slot = 0; slot < SLOTS; slot++) {
        const Operand *operand = &call->operands[slot];
        Steps steps = geometry->steps[slot];
        *word = 0;
        if (operand->dtype) {
            int64_t size = PyDataType_ELSIZE(operand->dtype);
            *word = operand_code(operand) | step_class(steps.row, size) << 48 |
                    step_class(steps.col, size) << 50 | (uint64_t)(llabs(steps.row) < llabs(steps.col)) << 52;
        }
        word++;
    }
    *word = (geometry->m == 1) | (geometry->n == 1) << 1 | suits_dots(geometry, call) << 2 |
            (call->aliases & laid_out_like_out(geometry)) << 3;
    key->length = word + 1 - key->words;
}
