/* Stands in for arithmetic with a broadcast row or column, and for sums and extremes along one axis, on dense arrays of
 * many short rows. As for a stack, one program serves a bucket of lengths. See _cpu/kernels/narrow.py. */
#include "hooks.h"

enum { OF_MULTIPLY, OF_DIVIDE, OF_REDUCE };

typedef struct {
    npy_intp shape[2], strides[2];
} Extents;

static bool is_float_array(PyObject *x) {
    if (!PyArray_CheckExact(x)) return false;
    const PyArray_Descr *dtype = PyArray_DESCR((PyArrayObject *)x);
    bool is_float = dtype->type_num == NPY_DOUBLE || dtype->type_num == NPY_FLOAT;
    return is_float && PyArray_ISNBO(dtype->byteorder) && !PyDataType_METADATA(dtype);
}

static npy_intp width_of(const Operand *x) { return x->ndim ? x->shape[x->ndim - 1] : 1; }
static npy_intp rows_of(const Operand *x) { return x->ndim ? PyArray_MultiplyList(x->shape, x->ndim - 1) : 1; }

static bool is_narrow(npy_intp rows, npy_intp width) {
    return width > 1 && width <= policy.max_narrow_width && rows >= policy.min_narrow_rows;
}

/* Returns whether the call is ours. `operands` become tables of the bucket's upper bound. */
static bool takes_rows(Dispatch *dispatch, const Hook *hook, const char *name, const char *axis, Call *call,
                       npy_intp elements) {
    Extents tables[2];
    refuse(dispatch, hook, NULL, "these narrow rows had not yet run long enough to repay a plan");
    dispatch->recorded_as = "narrow";
    if (dispatch->described) Py_SETREF(dispatch->described, describe_operands(call->operands, call->inputs));
    for (int i = 0; i < call->inputs; i++) {
        Operand *x = &call->operands[i];
        npy_intp size = PyDataType_ELSIZE(x->dtype), step = step_along(x, 2);
        tables[i] = (Extents){{upper_size(rows_of(x)), width_of(x)}, {x->ndim > 2 || step == size ? size : 0, 0}};
        x->shape = tables[i].shape, x->strides = tables[i].strides, x->ndim = 2;
    }
    call->is_from_numpy = true, call->calls_to_wait = (policy.planned_sum - 1) / elements;
    if ((call->spec = Py_BuildValue("sss", "narrow", name, axis)) &&
        (call->spec_number = number_of_spec(call->spec)) >= 0)
        dispatch->program = find_program(call, NULL);
    Py_XDECREF(call->spec);
    dispatch->has_failed |= !dispatch->program;
    if (dispatch->program && dispatch->program->fallback) leave(dispatch, dispatch->reason);
    if (dispatch->program) dispatch->reason = NULL;
    return dispatch->program && !dispatch->has_failed;
}

/* Takes over `out`, which may be NULL. */
static PyObject *run_rows(Dispatch *dispatch, Call *call, ShortRows rows, PyObject *out) {
    if (!out) return NULL;
    call->operands[WEIGHTS].data = (char *)&rows;
    set_raised_flags(0);
    int status = run_program(dispatch->program, call, PyArray_BYTES((PyArrayObject *)out));
    int errors = as_numpys_errors(raised_flags());
    set_raised_flags(0);
    if (status == 0 && rows.has_deferred) {
        Py_DECREF(out);
        return leave(dispatch, "an extreme of NaNs or of zeros with signs");
    }
    if (status < 0 || give_errors(dispatch->hook, errors) < 0) Py_CLEAR(out);
    return out;
}

/* ---- Arithmetic ---- */

/* Dense rows, one row, or a column. `tall` has all the result's rows. */
static bool covers(PyObject *object, const Operand *x, const Operand *tall, npy_intp width) {
    bool is_dense = PyArray_IS_C_CONTIGUOUS((PyArrayObject *)object);
    if (rows_of(x) == 1) return is_dense && width_of(x) == width && x->ndim <= tall->ndim;
    bool has_rows = x->ndim == tall->ndim && PyArray_CompareLists(x->shape, tall->shape, x->ndim - 1);
    return has_rows && (width_of(x) == 1 ? is_dense || x->ndim == 2 : is_dense && width_of(x) == width);
}

/* Leaves the dispatch as it was, unless the call is of this kind. `out` may be NULL. */
NOINLINE PyObject *dispatch_narrow(Dispatch *dispatch, const Hook *hook, PyObject *const *args, PyObject *out) {
    if (!is_float_array(args[A]) || !is_float_array(args[B])) return NULL;
    Operand operands[SLOTS] = {operand_of(args[A]), operand_of(args[B])}, *a = &operands[A], *b = &operands[B];
    const Operand *tall = rows_of(a) >= rows_of(b) ? a : b;
    npy_intp width = Py_MAX(width_of(a), width_of(b)), shape[NPY_MAXDIMS];
    ShortRows rows = {rows_of(tall), step_along(width_of(a) == 1 ? a : b, 2), false};
    if (!is_narrow(rows.count, width) || a->dtype->type_num != b->dtype->type_num ||
        (rows_of(a) == rows_of(b) && width_of(a) == width_of(b)) || !covers(args[A], a, tall, width) ||
        !covers(args[B], b, tall, width))
        return NULL;
    int ndim = tall->ndim;
    memcpy(shape, tall->shape, (size_t)ndim * sizeof *shape);
    shape[ndim - 1] = width;

    Call call = new_call(OTHER_OPERATION, operands, 2, 1);
    if (out) {
        if (!is_float_array(out)) return NULL;
        Operand result = operand_of(out);
        int needed = NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_WRITEABLE;
        if (!PyArray_CHKFLAGS((PyArrayObject *)out, needed) || result.dtype->type_num != a->dtype->type_num ||
            result.ndim != ndim || !PyArray_CompareLists(result.shape, shape, ndim))
            return NULL;
        for (int i = A; i <= B; i++) {
            const Operand *x = &operands[i];
            bool is_out = x->data == result.data && rows_of(x) == rows.count && width_of(x) == width;
            if (!is_out && spans_meet(x, &result)) return NULL;
            call.overwritten |= is_out << i;
        }
    }
    if (!takes_rows(dispatch, hook, hook->name, "", &call, rows.count * width)) return NULL;
    if (out && PyArray_FailUnlessWriteable((PyArrayObject *)out, "output array") < 0) return NULL;
    return run_rows(dispatch, &call, rows, out ? Py_NewRef(out) : PyArray_SimpleNew(ndim, shape, a->dtype->type_num));
}

static PyObject *multiply(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    return run_arithmetic(&narrow_hooks[OF_MULTIPLY], OTHER_OPERATION, self, args, count, names);
}

static PyObject *divide(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    return run_arithmetic(&narrow_hooks[OF_DIVIDE], OTHER_OPERATION, self, args, count, names);
}

/* ---- reduce, which sum, mean, var, std, max, min and ptp call ---- */

enum { ARRAY, AXIS, DTYPE, REDUCED, KEEPDIMS, INITIAL, WHERE, PARAMETERS };

static bool is_unset(PyObject *x) { return !x || !strcmp(Py_TYPE(x)->tp_name, "_NoValueType"); }

/* False unless it is a plain reduction along the last axis, or along the first of two. */
static bool read_reduction(PyObject **given, PyObject *const *args, Py_ssize_t count, PyObject *names,
                           bool *is_along_rows) {
    static const char *const spellings[PARAMETERS] = {"array", "axis", "dtype", "out", "keepdims", "initial", "where"};
    if (count > PARAMETERS) return false;
    memcpy(given, args, (size_t)count * sizeof *args);
    for (Py_ssize_t i = 0; names && i < PyTuple_GET_SIZE(names); i++) {
        int place = 0;
        while (place < PARAMETERS && !is_named(PyTuple_GET_ITEM(names, i), spellings[place])) place++;
        if (place == PARAMETERS || given[place]) return false;
        given[place] = args[count + i];
    }
    PyArrayObject *x = (PyArrayObject *)given[ARRAY];
    int overflows = 0, ndim = PyArray_NDIM(x);
    long axis = !given[AXIS]                     ? 0
                : PyLong_CheckExact(given[AXIS]) ? PyLong_AsLongAndOverflow(given[AXIS], &overflows)
                                                 : ndim;
    *is_along_rows = axis == -1 || axis == ndim - 1;
    bool has_own_type = !given[DTYPE] || given[DTYPE] == Py_None || given[DTYPE] == (PyObject *)PyArray_DESCR(x) ||
                        given[DTYPE] == (PyObject *)PyArray_DESCR(x)->typeobj;
    return !overflows && (*is_along_rows || (ndim == 2 && (axis == 0 || axis == -2))) && has_own_type &&
           (!given[REDUCED] || given[REDUCED] == Py_None) && (!given[KEEPDIMS] || PyBool_Check(given[KEEPDIMS])) &&
           is_unset(given[INITIAL]) && (!given[WHERE] || given[WHERE] == Py_True);
}

/* Before 2.3, NumPy adds a row in pieces if `np.setbufsize` has made its buffer shorter. Returns -1 for an exception.
 */
static int splits_rows(npy_intp width) {
    enum { MIN_BUFFER = 16 };
    if (width <= MIN_BUFFER || PyArray_RUNTIME_VERSION >= NUMPY_2_3) return 0;
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *size = numpy ? PyObject_CallMethod(numpy, "getbufsize", NULL) : NULL;
    Py_ssize_t length = size ? PyLong_AsSsize_t(size) : -1;
    Py_XDECREF(numpy);
    Py_XDECREF(size);
    return length < 0 ? -1 : length < width;
}

NOINLINE static PyObject *dispatch_reduction(Dispatch *dispatch, const char *name, PyObject *const *args,
                                             Py_ssize_t count, PyObject *names) {
    Operand operands[SLOTS] = {operand_of(args[ARRAY])}, x = operands[A];
    PyObject *given[PARAMETERS] = {0};
    ShortRows rows = {rows_of(&x), 0, false};
    bool is_along_rows;
    if (!is_narrow(rows.count, width_of(&x)) || !PyArray_ISCARRAY_RO((PyArrayObject *)args[ARRAY]) ||
        !read_reduction(given, args, count, names, &is_along_rows))
        return NULL;
    int splits = is_along_rows ? splits_rows(width_of(&x)) : 0;
    dispatch->has_failed |= splits < 0;
    if (splits) return NULL;
    npy_intp shape[NPY_MAXDIMS];
    bool keeps = given[KEEPDIMS] == Py_True;
    memcpy(shape, x.shape, (size_t)x.ndim * sizeof *shape);
    shape[is_along_rows ? x.ndim - 1 : 0] = 1;
    Call call = new_call(OTHER_OPERATION, operands, 1, 1);
    const char *axis = is_along_rows ? "rows" : "columns";
    if (!takes_rows(dispatch, &narrow_hooks[OF_REDUCE], name, axis, &call, rows.count * width_of(&x))) return NULL;
    return run_rows(dispatch, &call, rows,
                    PyArray_SimpleNew(x.ndim - !keeps, shape + (!keeps && !is_along_rows), x.dtype->type_num));
}

/* Every ufunc's reduce arrives here. */
static PyObject *reduce(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names) {
    WithKeywords numpys = NUMPY_METHOD(WithKeywords, narrow_hooks[OF_REDUCE]);
    bool is_known = self == sum_hooks[0].target || self == policy.maximum || self == policy.minimum;
    if (!is_known || !count || !is_float_array(args[ARRAY]) || !is_large_matrix(args[ARRAY]))
        return numpys(self, args, count, names);
    Dispatch dispatch = {0};
    PyObject *result = dispatch_reduction(&dispatch, ((PyUFuncObject *)self)->name, args, count, names);
    if (is_left(&dispatch)) result = numpys(self, args, count, names);
    return closed_with(&dispatch, result, self, args, (size_t)count, names);
}

Hook narrow_hooks[] = {
    [OF_MULTIPLY] = {"multiply", .entry = multiply},
    [OF_DIVIDE] = {"divide", .entry = divide},
    [OF_REDUCE] = {"reduce", .method = AS_METHOD(reduce), .convention = METH_FASTCALL | METH_KEYWORDS},
    {0},
};
