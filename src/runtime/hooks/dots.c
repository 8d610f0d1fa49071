/* Stands in for np.dot, ndarray.dot, np.inner and np.vdot. The functions arrive here after NumPy
 * has looked for an __array_function__. */
#include "hooks.h"

enum { OF_DOT, OF_DOT_METHOD, OF_INNER, OF_VDOT };

/* np.dot and np.inner take one element for a scalar, whatever its shape. As a BLAS scales by zero, even
 * infinity and NaN then give zero. */
static inline bool is_scalar(const Operand *operand) {
    for (int axis = 0; axis < operand->ndim; axis++)
        if (operand->shape[axis] != 1) return false;
    return true;
}

static bool read_factors(Dispatch *dispatch, const Hook *hook, Operand *a, Operand *b, PyObject *left,
                         PyObject *right) {
    bool is_plain = left && right && read_plain(a, left) && read_plain(b, right);
    bool may_scale = hook != &dot_hooks[OF_VDOT];
    if (is_plain && a->ndim && b->ndim && !(may_scale && (is_scalar(a) || is_scalar(b)))) return true;
    refuse(dispatch, hook, NULL, is_plain ? NOT_SIMPLE : NOT_PLAIN);
    return false;
}

/* Sums a's last axis with one of b's. The result has a's other axes, and then b's. */
NOINLINE static PyObject *dispatch_last_axis(Dispatch *dispatch, const Hook *hook, const Operand *a, const Operand *b,
                                             int b_axis, PyObject *out) {
    LoopNest nest;
    nest.kept.count = nest.summed.count = 0;
    for (int axis = 0; axis < a->ndim - 1; axis++) add_loop(&nest.kept, a->shape[axis], a->strides[axis], 0);
    for (int axis = 0; axis < b->ndim; axis++)
        if (axis != b_axis) add_loop(&nest.kept, b->shape[axis], 0, b->strides[axis]);
    if (add_summed_axes(&nest, a, a->ndim - 1, b, b_axis)) return dispatch_nest(dispatch, hook, a, b, &nest, out);
    return refuse(dispatch, hook, NULL, NOT_SIMPLE);
}

/* `args` is what follows a: b, and perhaps out, by position or by name. */
static PyObject *dispatch_dot(Dispatch *dispatch, const Hook *hook, PyObject *left, PyObject *const *args,
                              Py_ssize_t count, PyObject *names) {
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    bool names_out = named == 1 && is_named(PyTuple_GET_ITEM(names, 0), "out");
    if (named ? !names_out || count != 1 : count != 1 && count != 2)
        return refuse(dispatch, hook, NULL, "operands given by name");
    PyObject *out = count + named == 2 && args[1] != Py_None ? args[1] : NULL;
    Operand a, b;
    if (!read_factors(dispatch, hook, &a, &b, left, args[0])) return NULL;
    if (a.ndim >= 2 && b.ndim > 2 && PyArray_RUNTIME_VERSION >= NUMPY_2_6)
        return refuse(dispatch, hook, NULL, "NumPy has deprecated dot of a matrix and a stack");
    return b.ndim <= 2 ? dispatch_matmul(dispatch, hook, &a, &b, out)
                       : dispatch_last_axis(dispatch, hook, &a, &b, b.ndim - 2, out);
}

static PyObject *dot(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const Hook *hook = &dot_hooks[OF_DOT];
    Dispatch dispatch;
    PyObject *result = dispatch_dot(&dispatch, hook, count ? args[0] : NULL, count ? args + 1 : NULL, count - 1, names);
    if (is_left(&dispatch)) result = NUMPY_METHOD(WithKeywords, *hook)(module, args, count, names);
    return closed_with(&dispatch, result, NULL, args, (size_t)count, names);
}

static PyObject *dot_method(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const Hook *hook = &dot_hooks[OF_DOT_METHOD];
    Dispatch dispatch;
    PyObject *result = dispatch_dot(&dispatch, hook, self, args, count, names);
    if (is_left(&dispatch)) result = NUMPY_METHOD(WithKeywords, *hook)(self, args, count, names);
    return closed_with(&dispatch, result, self, args, (size_t)count, names);
}

static PyObject *dispatch_inner(Dispatch *dispatch, const Hook *hook, Operand *a, const Operand *b) {
    return dispatch_last_axis(dispatch, hook, a, b, b->ndim - 1, NULL);
}

static bool is_row_major(const Operand *operand, npy_intp *size) {
    *size = 1;
    bool is_dense = true;
    for (int axis = operand->ndim; axis-- > 0; *size *= operand->shape[axis])
        is_dense &= operand->shape[axis] == 1 || operand->strides[axis] == *size * PyDataType_ELSIZE(operand->dtype);
    return is_dense;
}

/* np.vdot flattens its operands, so their shapes need not agree. */
NOINLINE static PyObject *dispatch_vdot(Dispatch *dispatch, const Hook *hook, Operand *a, const Operand *b) {
    LoopNest nest;
    nest.kept.count = nest.summed.count = 0;
    npy_intp a_size, b_size;
    bool fits = a->ndim == b->ndim;
    if (is_row_major(a, &a_size) && is_row_major(b, &b_size)) {
        add_loop(&nest.summed, a_size, PyDataType_ELSIZE(a->dtype), PyDataType_ELSIZE(b->dtype));
        fits = a_size == b_size;
    } else {
        for (int axis = 0; fits && axis < a->ndim; axis++) fits = add_summed_axes(&nest, a, axis, b, axis);
    }
    a->flags = PyTypeNum_ISCOMPLEX(a->dtype->type_num) ? CONJUGATED : 0;
    if (fits) return dispatch_nest(dispatch, hook, a, b, &nest, NULL);
    return refuse(dispatch, hook, NULL, NOT_SIMPLE);
}

static PyObject *run_pair(int which, PyObject *module, PyObject *const *args, Py_ssize_t count) {
    const Hook *hook = &dot_hooks[which];
    Dispatch dispatch;
    Operand a, b;
    PyObject *result = NULL;
    if (read_factors(&dispatch, hook, &a, &b, count == 2 ? args[0] : NULL, count == 2 ? args[1] : NULL))
        result = (which == OF_INNER ? dispatch_inner : dispatch_vdot)(&dispatch, hook, &a, &b);
    if (is_left(&dispatch)) result = NUMPY_METHOD(Positional, *hook)(module, args, count);
    return closed_with(&dispatch, result, NULL, args, (size_t)count, NULL);
}

static PyObject *inner(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return run_pair(OF_INNER, module, args, count);
}

static PyObject *vdot(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return run_pair(OF_VDOT, module, args, count);
}

Hook dot_hooks[] = {
    [OF_DOT] = {"dot", .method = AS_METHOD(dot), .convention = METH_FASTCALL | METH_KEYWORDS},
    [OF_DOT_METHOD] = {"ndarray.dot", .method = AS_METHOD(dot_method), .convention = METH_FASTCALL | METH_KEYWORDS},
    [OF_INNER] = {"inner", .method = AS_METHOD(inner), .convention = METH_FASTCALL},
    [OF_VDOT] = {"vdot", .method = AS_METHOD(vdot), .convention = METH_FASTCALL},
    {0},
};
