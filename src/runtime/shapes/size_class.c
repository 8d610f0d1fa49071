/* Which calls are small, and so keep the order of summation of one kernel that serves all sizes.
 * The bounds are explained in _cpu/planning/bucket_bounds.py. */
#include "shapes.h"

static bool has_few_elements(int64_t count, int64_t rows, int64_t cols) {
    return Py_MAX(count, Py_MAX(rows, cols)) <= SMALL_ELEMENTS && count * rows * cols <= SMALL_ELEMENTS;
}

static int64_t count_of(const Operand *operand) { return operand->ndim == 3 ? operand->shape[0] : 1; }

static bool suits_dots(const Geometry *geometry, const Call *call) {
    int64_t m = geometry->m, n = geometry->n, k = geometry->k, lines = Py_MIN(m, n);
    bool a_fits = geometry->steps[A].col == PyDataType_ELSIZE(call->operands[A].dtype);
    bool b_fits = geometry->steps[B].row == PyDataType_ELSIZE(call->operands[B].dtype);
    if (a_fits && b_fits) return (lines <= FEW_LINES && k >= LONG_DOT) || (lines <= SOME_LINES && k >= LONGER_DOT);
    int64_t copied = a_fits ? n : m, read = a_fits ? m : n;
    return (a_fits || b_fits) && geometry->count == 1 && copied <= COPIED_LINES && Py_MIN(read, k) >= MIN_SIDE &&
           k >= DEPTH_PER_SQUARE * copied * copied;
}

int64_t volume_of(const Geometry *geometry) {
    return geometry->count * geometry->m * geometry->n * Py_MAX(geometry->k, STORE_VOLUME);
}

static SizeClass class_of_product(const Geometry *geometry, const Call *call) {
    const Operand *a = &call->operands[A], *b = &call->operands[B];
    int64_t m = geometry->m, n = geometry->n, k = geometry->k;
    if (k > SMALL_DEPTH || !has_few_elements(count_of(a), m, k) || !has_few_elements(count_of(b), k, n)) return LARGE;
    bool is_dots = suits_dots(geometry, call);

    /* A small product keeps one order of summation for good, so it must not be one that a better
     * order would gain much on: by bfloat16's own instruction, by making one product of dot products
     * with a shared factor, by mirroring a Hermitian triangle, or by sweeping a matrix beyond L2 a
     * few rows at a time. */
    bool is_hermitian = call->a_is_b && m == n && PyDataType_ISCOMPLEX(a->dtype) && (a->flags ^ b->flags) & CONJUGATED;
    bool has_shared_factor = geometry->count > 1 && !(geometry->steps[A].batch && geometry->steps[B].batch);
    bool has_better_order = PyDataType_ISUSERDEF(a->dtype) || (has_shared_factor && is_dots) || is_hermitian;
    if (volume_of(geometry) > (has_better_order ? TINY_VOLUME : SMALL_VOLUME)) return LARGE;
    bool sweeps = k > LONGER_DOT && Py_MIN(m, n) <= FEW_LINES && !is_dots;
    if (sweeps && Py_MAX(m, n) * k * PyDataType_ELSIZE((m < n ? b : a)->dtype) > SMALL_SWEPT_BYTES) return LARGE;
    return is_dots ? SMALL_DOTS : SMALL;
}

static SizeClass class_of_sum(const Geometry *geometry, const Call *call) {
    /* Only a plan of its own can transpose in place. */
    bool transposes_in_place = call->overwritten & (OUT_IS_A | OUT_IS_B) & ~laid_out_like_out(geometry);
    int64_t most = PyDataType_ISUSERDEF(call->operands[A].dtype) ? TINY_VOLUME : SMALL_VOLUME;
    return transposes_in_place || volume_of(geometry) > most ? LARGE : SMALL;
}

/* Fills in the geometry, unless the call is LARGE. */
SizeClass size_class_of(Geometry *geometry, const Call *call) {
    if (!read_geometry(geometry, call) || !has_few_elements(geometry->count, geometry->m, geometry->n)) return LARGE;
    return call->function <= GEMM ? class_of_product(geometry, call) : class_of_sum(geometry, call);
}
