/* Cache keys: the exact one, and a coarser one that small problems of every size share. */
#include "runtime.h"

enum { HEADER_WORDS = 2, NDIM_SHIFT = 32 };

/* A small problem fits in cache and is over before a second thread could help. */
enum { SMALL_ELEMENTS = 1 << 14, SMALL_DEPTH = 256, SMALL_VOLUME = 1 << 18 };

/* _cpu/algorithms/small.py chooses between its two kernels on these same bounds. */
enum { FEW_LINES = 2, LONG_DOT = 16 };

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
    int64_t rows, cols;
    Steps steps;
} Matrix;

static Matrix as_matrix(const Operand *operand, bool vector_is_column) {
    Matrix matrix = {1, 1, {0, 0, 0}};
    int col = vector_is_column && operand->ndim == 1 ? -1 : operand->ndim - 1;
    int row = col < 0 ? operand->ndim - 1 : col - 1;
    if (row >= 0 && (matrix.rows = operand->shape[row]) > 1) matrix.steps.row = operand->strides[row];
    if (col >= 0 && (matrix.cols = operand->shape[col]) > 1) matrix.steps.col = operand->strides[col];
    return matrix;
}

static bool within(int64_t rows, int64_t cols) {
    return rows > 0 && cols > 0 && rows <= SMALL_ELEMENTS && cols <= SMALL_ELEMENTS &&
           rows * cols <= SMALL_ELEMENTS;
}

/* Fills in the geometry of a well-formed small call on single matrices; false for any other. */
bool small_geometry(Geometry *geometry, const Call *call) {
    const Operand *operands = call->operands;
    bool is_product = call->function <= GEMM;
    if (call->function == GRAM) return false;

    Matrix x[SLOTS];
    bool is_column = is_product && operands[B].ndim == 1;
    for (int slot = 0; slot < SLOTS; slot++) {
        const Operand *operand = &operands[slot];
        if (operand->dtype && (operand->ndim > 2 || operand->flags & PACKED)) return false;
        x[slot] = operand->dtype ? as_matrix(operand, is_column && slot != A) : (Matrix){1, 1, {0, 0, 0}};
        geometry->steps[slot] = x[slot].steps;
    }

    int64_t m, n, k = 1;
    int ndim;
    if (is_product) {
        m = x[A].rows, n = x[B].cols, k = x[A].cols;
        ndim = operands[A].ndim + operands[B].ndim - 2;
        if (!operands[A].ndim || !operands[B].ndim || k != x[B].rows) return false;
        if (!within(m, k) || !within(k, n) || k > SMALL_DEPTH || m * n * k > SMALL_VOLUME) return false;
    } else {
        m = x[A].rows == 1 ? x[B].rows : x[A].rows;
        n = x[A].cols == 1 ? x[B].cols : x[A].cols;
        ndim = operands[B].dtype ? Py_MAX(operands[A].ndim, operands[B].ndim) : operands[A].ndim;
    }
    if (!within(m, n)) return false;

    for (int slot = is_product ? C : A; slot < OUT; slot++) {
        if (!operands[slot].dtype) continue;
        if (operands[slot].ndim > ndim) return false;
        if ((x[slot].rows != m && x[slot].rows != 1) || (x[slot].cols != n && x[slot].cols != 1))
            return false;
    }
    if (operands[OUT].dtype) {
        if (operands[OUT].ndim != ndim || x[OUT].rows != m || x[OUT].cols != n) return false;
        /* Whether `out` is an input, or overlaps itself, depends on more than the class says. */
        int64_t size = PyDataType_ELSIZE(operands[OUT].dtype);
        int64_t row = llabs(x[OUT].steps.row), col = llabs(x[OUT].steps.col);
        bool by_rows = (n == 1 || col >= size) && (m == 1 || row >= (n - 1) * col + size);
        bool by_cols = (m == 1 || row >= size) && (n == 1 || col >= (m - 1) * row + size);
        if (!by_rows && !by_cols) return false;
        for (int slot = 0; slot < OUT; slot++)
            if (call->aliases & 1 << slot &&
                (x[slot].steps.row != x[OUT].steps.row || x[slot].steps.col != x[OUT].steps.col ||
                 (is_product && slot < C)))
                return false;
    }
    geometry->count = 1;
    geometry->m = m, geometry->n = n, geometry->k = k;
    return true;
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
    *word = (geometry->m == 1) | (geometry->n == 1) << 1;
    if (call->function <= GEMM && geometry->k >= LONG_DOT &&
        geometry->steps[A].col == PyDataType_ELSIZE(call->operands[A].dtype) &&
        geometry->steps[B].row == PyDataType_ELSIZE(call->operands[B].dtype))
        *word |= (Py_MIN(geometry->m, geometry->n) <= FEW_LINES) << 2;
    key->length = word + 1 - key->words;
}
