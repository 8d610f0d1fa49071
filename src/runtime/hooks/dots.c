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

static bool read_factors(Offer *offer, const Way *way, Operand *a, Operand *b, PyObject *left, PyObject *right) {
    bool is_plain = left && right && read_plain(a, left) && read_plain(b, right);
    bool may_scale = way != &dot_ways[OF_VDOT];
    if (is_plain && a->ndim && b->ndim && !(may_scale && (is_scalar(a) || is_scalar(b)))) return true;
    refuse(offer, way, NULL, is_plain ? NOT_SIMPLE : NOT_PLAIN);
    return false;
}

/* Sums a's last axis with one of b's. The result has a's other axes, and then b's. */
NOINLINE static PyObject *offer_last_axis(Offer *offer, const Way *way, const Operand *a, const Operand *b, int b_axis,
                                          PyObject *out) {
    LoopNest nest;
    nest.kept.count = nest.summed.count = 0;
    for (int axis = 0; axis < a->ndim - 1; axis++) add_loop(&nest.kept, a->shape[axis], a->strides[axis], 0);
    for (int axis = 0; axis < b->ndim; axis++)
        if (axis != b_axis) add_loop(&nest.kept, b->shape[axis], 0, b->strides[axis]);
    if (add_summed_axes(&nest, a, a->ndim - 1, b, b_axis)) return offer_nest(offer, way, a, b, &nest, out);
    return refuse(offer, way, NULL, NOT_SIMPLE);
}

/* `args` is what follows a: b, and perhaps out, by position or by name. */
static PyObject *offer_dot(Offer *offer, const Way *way, PyObject *left, PyObject *const *args, Py_ssize_t count,
                           PyObject *names) {
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    bool names_out = named == 1 && is_named(PyTuple_GET_ITEM(names, 0), "out");
    if (named ? !names_out || count != 1 : count != 1 && count != 2)
        return refuse(offer, way, NULL, "operands given by name");
    PyObject *out = count + named == 2 && args[1] != Py_None ? args[1] : NULL;
    Operand a, b;
    if (!read_factors(offer, way, &a, &b, left, args[0])) return NULL;
    return b.ndim <= 2 ? offer_matmul(offer, way, &a, &b, out) : offer_last_axis(offer, way, &a, &b, b.ndim - 2, out);
}

static PyObject *dot(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const Way *way = &dot_ways[OF_DOT];
    Offer offer;
    PyObject *result = offer_dot(&offer, way, count ? args[0] : NULL, count ? args + 1 : NULL, count - 1, names);
    if (is_left(&offer)) result = NUMPY_METHOD(WithKeywords, *way)(module, args, count, names);
    return closed_with(&offer, result);
}

static PyObject *dot_method(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    const Way *way = &dot_ways[OF_DOT_METHOD];
    Offer offer;
    PyObject *result = offer_dot(&offer, way, self, args, count, names);
    if (is_left(&offer)) result = NUMPY_METHOD(WithKeywords, *way)(self, args, count, names);
    return closed_with(&offer, result);
}

static PyObject *offer_inner(Offer *offer, const Way *way, Operand *a, const Operand *b) {
    return offer_last_axis(offer, way, a, b, b->ndim - 1, NULL);
}

static bool is_row_major(const Operand *operand, npy_intp *size) {
    *size = 1;
    bool is_dense = true;
    for (int axis = operand->ndim; axis-- > 0; *size *= operand->shape[axis])
        is_dense &= operand->shape[axis] == 1 || operand->strides[axis] == *size * PyDataType_ELSIZE(operand->dtype);
    return is_dense;
}

/* np.vdot flattens its operands, so their shapes need not agree. */
NOINLINE static PyObject *offer_vdot(Offer *offer, const Way *way, Operand *a, const Operand *b) {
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
    if (fits) return offer_nest(offer, way, a, b, &nest, NULL);
    return refuse(offer, way, NULL, NOT_SIMPLE);
}

static PyObject *run_pair(int which, PyObject *module, PyObject *const *args, Py_ssize_t count) {
    const Way *way = &dot_ways[which];
    Offer offer;
    Operand a, b;
    PyObject *result = NULL;
    if (read_factors(&offer, way, &a, &b, count == 2 ? args[0] : NULL, count == 2 ? args[1] : NULL))
        result = (which == OF_INNER ? offer_inner : offer_vdot)(&offer, way, &a, &b);
    if (is_left(&offer)) result = NUMPY_METHOD(Positional, *way)(module, args, count);
    return closed_with(&offer, result);
}

static PyObject *inner(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return run_pair(OF_INNER, module, args, count);
}

static PyObject *vdot(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    return run_pair(OF_VDOT, module, args, count);
}

Way dot_ways[] = {
    [OF_DOT] = {"dot", .method = AS_METHOD(dot), .convention = METH_FASTCALL | METH_KEYWORDS},
    [OF_DOT_METHOD] = {"ndarray.dot", .method = AS_METHOD(dot_method), .convention = METH_FASTCALL | METH_KEYWORDS},
    [OF_INNER] = {"inner", .method = AS_METHOD(inner), .convention = METH_FASTCALL},
    [OF_VDOT] = {"vdot", .method = AS_METHOD(vdot), .convention = METH_FASTCALL},
    {0},
};
