/* Runs the products that a hook has read: as np.matmul's operands, or as a nest of loops. */
#include "hooks.h"

/* Whether np.dot would write to it. */
static bool suits_as_out(PyObject *object, const PyArray_Descr *dtype, int ndim, const npy_intp *shape) {
    Operand out;
    return read_plain(&out, object) && PyArray_ISCARRAY((PyArrayObject *)object) && ndim > 0 && out.ndim == ndim &&
           out.dtype->type_num == dtype->type_num && PyArray_CompareLists(out.shape, shape, ndim);
}

static bool overlaps(PyObject *out, const Operand *a, const Operand *b) {
    Operand result;
    return !read_plain(&result, out) || spans_meet(a, &result) || spans_meet(b, &result);
}

static int run_product(const Dispatch *dispatch, const Call *call, char *out) {
    int errors = run_watched(dispatch->program, call, out);
    return errors ? give_errors(dispatch->hook, errors_of_matmul(dispatch->hook, dispatch->program, call, out, errors))
                  : 0;
}

/* The result is row-major, and a scalar if it has no axes. */
PyObject *dispatch_matmul(Dispatch *dispatch, const Hook *hook, const Operand *a, const Operand *b, PyObject *out) {
    Operand operands[SLOTS] = {*a, *b};
    Call call = numpys_call(MATMUL, operands);
    if (!takes(dispatch, hook, &call)) return NULL;
    const Program *program = dispatch->program;
    if (out &&
        (!suits_as_out(out, program->dtype, program->ndim, (const npy_intp *)program->words) || overlaps(out, a, b)))
        return leave(dispatch, UNFIT_OUT);
    if (program->ndim == 0) {
        npy_cdouble item;
        return run_product(dispatch, &call, (char *)&item) < 0 ? NULL : PyArray_Scalar(&item, program->dtype, NULL);
    }
    out = out ? Py_NewRef(out) : new_result(program);
    if (out && run_product(dispatch, &call, PyArray_BYTES((PyArrayObject *)out)) < 0) Py_CLEAR(out);
    return out;
}

void write_into(LoopNest *nest, PyObject *out) {
    for (int axis = 0; axis < nest->kept.count; axis++)
        nest->kept.at[axis].steps[OUT] = PyArray_STRIDE((PyArrayObject *)out, axis);
}

/* Whether it is one product, or a stack along which both operands move. */
bool is_plain_stack(LoopNest *nest, PyObject *out) {
    MatrixStack stack;
    write_into(nest, out);
    bool is_plain = stack_up(&stack, nest);
    for (int i = 0; is_plain && i < stack.batch.count; i++)
        is_plain = stack.batch.at[i].steps[A] && stack.batch.at[i].steps[B];
    return is_plain;
}

/* Not inlined, so that the stack of matrices is gone before the call runs. */
NOINLINE static bool view_nest(Call *call, Views *views, Copy *copies, LoopNest *nest) {
    MatrixStack stack;
    if (!plan_copies(copies, nest, call->operands, (double)policy.max_copied_bytes) || !stack_up(&stack, nest))
        return false;
    if (copies[A].elements || copies[B].elements) call->a_is_b = false;
    view_as_matmul(call, views, &stack);
    return true;
}

/* `out` has the result's shape and dtype, and any layout. */
bool ran_nest(Dispatch *dispatch, const Hook *hook, const Operand *factors, LoopNest *nest, PyObject *out) {
    Views views;
    Copy copies[2];
    if (overlaps(out, &factors[A], &factors[B])) return refuse(dispatch, hook, NULL, UNFIT_OUT);
    Operand operands[SLOTS] = {factors[A], factors[B], [OUT] = operand_of(out)};
    Call call = numpys_call(MATMUL, operands);
    write_into(nest, out);
    if (!view_nest(&call, &views, copies, nest))
        return refuse(dispatch, hook, NULL, "its summed axes do not merge, and a copy would not repay");
    if (!takes(dispatch, hook, &call)) return false;

    PyObject *held[2] = {NULL, NULL};
    bool is_ready = true;
    for (int x = A; is_ready && x <= B; x++)
        if (copies[x].elements) is_ready = (held[x] = run_copy(&copies[x], &call.operands[x])) != NULL;
    bool has_run = is_ready && run_product(dispatch, &call, call.operands[OUT].data) == 0;
    Py_XDECREF(held[A]);
    Py_XDECREF(held[B]);
    return has_run;
}

/* The result is as dispatch_matmul's. */
PyObject *dispatch_nest(Dispatch *dispatch, const Hook *hook, const Operand *a, const Operand *b, LoopNest *nest,
                        PyObject *out) {
    if (!iterations_of(&nest->kept) || !iterations_of(&nest->summed)) return refuse(dispatch, hook, NULL, NOT_SIMPLE);
    PyArray_Descr *dtype = common_type(a, b);
    npy_intp shape[MAX_LOOPS];
    int ndim = nest->kept.count;
    for (int axis = 0; axis < ndim; axis++) shape[axis] = nest->kept.at[axis].size;
    if (out && !suits_as_out(out, dtype, ndim, shape)) return refuse(dispatch, hook, NULL, UNFIT_OUT);
    out = out ? Py_NewRef(out) : PyArray_SimpleNewFromDescr(ndim, shape, (PyArray_Descr *)Py_NewRef(dtype));
    *dispatch = (Dispatch){hook, .has_failed = !out};
    if (out && !ran_nest(dispatch, hook, (Operand[]){*a, *b}, nest, out)) Py_CLEAR(out);
    return out ? PyArray_Return((PyArrayObject *)out) : NULL;
}
