/* Whether two arrays may share a byte. Python has the exact test, for what these leave open. */
#include "call.h"

typedef struct {
    uintptr_t start, end;
} Span;

static npy_intp step_of(const Operand *operand, int axis) {
    return operand->shape[axis] > 1 ? llabs(operand->strides[axis]) : 0;
}

/* The bytes that are reached along the axes whose steps are shorter than `limit`. */
static Span span_of(const Operand *operand, npy_intp limit) {
    Span span = {(uintptr_t)operand->data, (uintptr_t)operand->data + PyDataType_ELSIZE(operand->dtype)};
    for (int axis = 0; axis < operand->ndim; axis++) {
        if (operand->shape[axis] == 0) return (Span){0, 0};
        npy_intp reach = (operand->shape[axis] - 1) * operand->strides[axis];
        if (llabs(operand->strides[axis]) < limit) *(reach < 0 ? &span.start : &span.end) += reach;
    }
    return span;
}

bool spans_meet(const Operand *x, const Operand *y) {
    Span first = span_of(x, NPY_MAX_INTP), second = span_of(y, NPY_MAX_INTP);
    return first.start < second.end && second.start < first.end;
}

/* The greatest common divisor of `period` and of the steps that are at least `limit`. */
static npy_intp common_period(const Operand *operand, npy_intp limit, npy_intp period) {
    for (int axis = 0; axis < operand->ndim; axis++) {
        npy_intp step = step_of(operand, axis);
        for (npy_intp rest = step < limit ? 0 : step; rest; period = step) step = rest, rest = period % rest;
    }
    return period;
}

/* The long steps repeat a pattern, like the rows of a table. If each array keeps to its own part
 * of the pattern, like columns, they never meet. Each of y's steps is tried as the least long one. */
static bool interleave(const Operand *x, const Operand *y) {
    for (int axis = 0; axis < y->ndim; axis++) {
        npy_intp limit = step_of(y, axis);
        if (!limit) continue;
        uintptr_t period = common_period(x, limit, common_period(y, limit, 0));
        Span first = span_of(x, limit), second = span_of(y, limit);
        uintptr_t gap = (second.start % period + period - first.start % period) % period;
        if (gap >= first.end - first.start && period - gap >= second.end - second.start) return true;
    }
    return false;
}

NOINLINE static bool are_apart(const Operand *x, const Operand *y) { return interleave(x, y) || interleave(y, x); }

static bool may_overlap(const Operand *x, const Operand *y) {
    return spans_meet(x, y) && (x->data == y->data || !are_apart(x, y));
}

/* A bit for each input that may overlap an output. Very many inputs share the last bit. */
int overlapping_inputs(const Call *call) {
    int bits = 0;
    const Operand *outputs = call->operands + call->inputs;
    for (const Operand *out = outputs; out < outputs + call->outputs; out++)
        for (int i = 0; out->dtype && i < call->inputs; i++)
            if (call->operands[i].dtype && may_overlap(&call->operands[i], out)) bits |= 1 << Py_MIN(i, 30);
    return bits;
}
