/* Reads a call as matrices, or as one stack of them, and checks that their shapes fit together. */
#include "shapes.h"

typedef struct {
    int64_t count, rows, cols;
    Steps steps;
} Matrix;

static Matrix as_matrix(const Operand *operand, bool vector_is_column) {
    Matrix matrix = {1, 1, 1, {0, 0, 0}};
    if (!operand->dtype) return matrix;
    if (operand->ndim == 3 && (matrix.count = operand->shape[0]) > 1) matrix.steps.batch = operand->strides[0];
    int col = vector_is_column && operand->ndim == 1 ? -1 : operand->ndim - 1;
    int row = col < 0 ? operand->ndim - 1 : col - 1;
    if (row >= 0 && (matrix.rows = operand->shape[row]) > 1) matrix.steps.row = operand->strides[row];
    if (col >= 0 && (matrix.cols = operand->shape[col]) > 1) matrix.steps.col = operand->strides[col];
    return matrix;
}

static bool broadcasts_to(Matrix x, const Geometry *result) {
    return (x.count == result->count || x.count == 1) && (x.rows == result->m || x.rows == 1) &&
           (x.cols == result->n || x.cols == 1);
}

/* Whether it is plain that no two elements share a byte. */
static bool is_apart(Matrix x, int64_t size) {
    int64_t row = llabs(x.steps.row), col = llabs(x.steps.col), m = x.rows, n = x.cols;
    bool by_rows = (n == 1 || col >= size) && (m == 1 || row >= (n - 1) * col + size);
    bool by_cols = (m == 1 || row >= size) && (n == 1 || col >= (m - 1) * row + size);
    bool by_items = x.count == 1 || llabs(x.steps.batch) >= (m - 1) * row + (n - 1) * col + size;
    return (by_rows || by_cols) && by_items;
}

/* False for a call that is wrong or empty, has more axes, or whose `out` may overlap itself. */
bool read_geometry(Geometry *geometry, const Call *call) {
    const Operand *operands = call->operands;
    bool is_product = call->function <= GEMM;
    if (call->function == GRAM || call->function == OTHER_OPERATION) return false;

    Matrix x[SLOTS];
    int max_axes = is_product && operands[A].ndim > 1 && operands[B].ndim > 1 ? 3 : 2;
    bool is_column = is_product && operands[B].ndim == 1;
    for (int slot = 0; slot < SLOTS; slot++) {
        const Operand *operand = &operands[slot];
        if (operand->dtype && (operand->ndim > max_axes || operand->flags & PACKED)) return false;
        x[slot] = as_matrix(operand, is_column && slot != A);
        if (!x[slot].count || !x[slot].rows || !x[slot].cols) return false;
        geometry->steps[slot] = x[slot].steps;
    }

    int ndim;
    geometry->count = Py_MAX(x[A].count, x[B].count);
    if (is_product) {
        geometry->m = x[A].rows, geometry->n = x[B].cols, geometry->k = x[A].cols;
        ndim = Py_MIN(3, operands[A].ndim + operands[B].ndim - 2);
        if (x[A].count != x[B].count && Py_MIN(x[A].count, x[B].count) != 1) return false;
        if (!operands[A].ndim || !operands[B].ndim || geometry->k != x[B].rows) return false;
    } else {
        geometry->m = Py_MAX(x[A].rows, x[B].rows), geometry->n = Py_MAX(x[A].cols, x[B].cols), geometry->k = 1;
        ndim = operands[B].dtype ? Py_MAX(operands[A].ndim, operands[B].ndim) : operands[A].ndim;
    }
    for (int slot = is_product ? C : A; slot < OUT; slot++)
        if (operands[slot].dtype && (operands[slot].ndim > ndim || !broadcasts_to(x[slot], geometry))) return false;
    return !operands[OUT].dtype ||
           (operands[OUT].ndim == ndim && x[OUT].count == geometry->count && x[OUT].rows == geometry->m &&
            x[OUT].cols == geometry->n && is_apart(x[OUT], PyDataType_ELSIZE(operands[OUT].dtype)));
}

/* A bit for each such input. */
int laid_out_like_out(const Geometry *geometry) {
    int slots = 0;
    for (int slot = 0; slot < OUT; slot++)
        slots |= !memcmp(&geometry->steps[slot], &geometry->steps[OUT], sizeof(Steps)) << slot;
    return slots;
}
