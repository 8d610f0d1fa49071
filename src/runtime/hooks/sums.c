/* Stands in for np.add and np.subtract where an operand is stored against another, or against out.
 * The operators call these ufuncs too, once NumPy has chosen whether to reuse a temporary. */
#include "hooks.h"

enum { OF_ADD, OF_SUBTRACT };

/* ---- Which sums ---- */

static int dense_axis(const Operand *operand) {
    for (int back = 1; back <= operand->ndim; back++)
        if (step_along(operand, back) == PyDataType_ELSIZE(operand->dtype)) return back;
    return 0;
}

static bool are_crossed(const Operand *x, const Operand *y) {
    int along_x = dense_axis(x), along_y = dense_axis(y);
    return along_x && along_y && along_x != along_y && step_along(x, along_y) && step_along(y, along_x);
}

/* NumPy's casts and its float16 arithmetic raise warnings of their own, so those sums stay with it. */
static bool read_term(Operand *operand, PyObject *object, const PyArray_Descr *dtype) {
    return read_plain(operand, object) && operand->dtype->type_num == dtype->type_num &&
           PyArray_ISNBO(operand->dtype->byteorder) && dtype->type_num != NPY_HALF && dtype->type_num != NPY_BOOL;
}

/* False for any keyword but `out`, which is borrowed, and NULL without one. */
static bool read_out(PyObject *const *args, Py_ssize_t count, PyObject *names, PyObject **out) {
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    if (count + named > 3 || (named && !is_named(PyTuple_GET_ITEM(names, 0), "out"))) return false;
    *out = count + named == 3 && args[2] != Py_None ? args[2] : NULL;
    if (named && *out && PyTuple_CheckExact(*out) && PyTuple_GET_SIZE(*out) == 1)
        *out = PyTuple_GET_ITEM(*out, 0);
    else if (named && *out == Py_Ellipsis && PyArray_RUNTIME_VERSION >= NUMPY_2_3) /* asks for an array */
        *out = NULL;
    return true;
}

/* Returns false for a sum that is not worth taking. */
static bool read_sum(Operand *operands, PyObject *const *args, PyObject *out) {
    const PyArray_Descr *dtype = PyArray_DESCR((PyArrayObject *)args[0]);
    Operand *a = &operands[A], *b = &operands[B], *result = &operands[OUT];
    if (!read_term(a, args[0], dtype) || !read_term(b, args[1], dtype)) return false;
    if (!out) return are_crossed(a, b);
    if (!read_term(result, out, dtype) || !PyArray_ISWRITEABLE((PyArrayObject *)out)) return false;
    return are_crossed(a, b) || are_crossed(a, result) || are_crossed(b, result);
}

/* ---- The entry ---- */

static PyObject *run_sum(Dispatch *dispatch, const Call *call, PyObject *out) {
    const Program *program = dispatch->program;
    int overlapping = overlapping_inputs(call);
    if (overlapping & ~program->in_place) return leave(dispatch, UNFIT_OUT);
    if (out && PyArray_FailUnlessWriteable((PyArrayObject *)out, "output array") < 0) return NULL;
    out = out ? Py_NewRef(out) : new_result(program);
    if (!out) return NULL;

    char *data = PyArray_BYTES((PyArrayObject *)out);
    int errors = heeded_errors(dispatch->hook, program->dtype, run_watched(program, call, data));
    if (errors > 0 && overlapping) /* the operands are gone, so NumPy cannot judge */
        errors = give_errors(dispatch->hook, errors_from(PyObject_CallFunction(policy.sum_errors, "iO", errors, out)));
    if (!errors) return out;
    Py_DECREF(out);
    return errors < 0 ? NULL : leave(dispatch, "it overflows or makes a NaN, so NumPy runs it again and warns");
}

/* For any of the four operators. `sum` is OTHER_OPERATION unless it is one. */
NOINLINE PyObject *dispatch_arithmetic(const Hook *hook, Function sum, PyObject *self, PyObject *const *args,
                                       size_t count, PyObject *names) {
    Operand operands[SLOTS] = {0};
    Dispatch dispatch = {0};
    PyObject *out, *result;
    if (!read_out(args, PyVectorcall_NARGS(count), names, &out)) return hook->numpy_entry(self, args, count, names);
    if (sum != OTHER_OPERATION && read_sum(operands, args, out)) {
        Call call = numpys_call(sum, operands);
        find_aliases(&call);
        result = takes(&dispatch, hook, &call) ? run_sum(&dispatch, &call, out) : NULL;
    } else {
        result = dispatch_narrow(&dispatch, hook, args, out);
    }
    if (is_left(&dispatch)) result = hook->numpy_entry(self, args, count, names);
    return closed_with(&dispatch, result, NULL, args, count, names);
}

static PyObject *add(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    return run_arithmetic(&sum_hooks[OF_ADD], ADD, self, args, count, names);
}

static PyObject *subtract(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    return run_arithmetic(&sum_hooks[OF_SUBTRACT], SUBTRACT, self, args, count, names);
}

Hook sum_hooks[] = {[OF_ADD] = {"add", .entry = add}, [OF_SUBTRACT] = {"subtract", .entry = subtract}, {0}};
