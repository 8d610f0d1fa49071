/* np.errstate for the calls that we take. The CPU's flags say which errors there may have been.
 * A kernel's spare lanes raise flags too, so _accelerate/float_errors.py says which are real. */
#include "hooks.h"

int as_numpys_errors(int flags) {
    return (flags & OVERFLOW_FLAG ? NPY_FPE_OVERFLOW : 0) | (flags & UNDERFLOW_FLAG ? NPY_FPE_UNDERFLOW : 0) |
           (flags & INVALID_FLAG ? NPY_FPE_INVALID : 0) | (flags & DIVIDE_FLAG ? NPY_FPE_DIVIDEBYZERO : 0);
}

int as_flags(int errors) {
    return (errors & NPY_FPE_OVERFLOW ? OVERFLOW_FLAG : 0) | (errors & NPY_FPE_UNDERFLOW ? UNDERFLOW_FLAG : 0) |
           (errors & NPY_FPE_INVALID ? INVALID_FLAG : 0);
}

/* Takes over the answer, which may be NULL. */
int errors_from(PyObject *answer) {
    int errors = answer ? (int)PyLong_AsLong(answer) : -1;
    Py_XDECREF(answer);
    return errors;
}

/* For a call of two operands. Returns NumPy's bits for the flags raised, or -1. None stays raised. */
int run_watched(const Program *program, const Call *call, char *out) {
    set_raised_flags(0);
    int status = 0;
    if (is_one_tiny_task(program) && !(program->shared_bytes | program->private_bytes))
        run_on_pair(program, call->operands[A].data, call->operands[B].data, out);
    else
        status = run_program(program, call, out);
    int flags = raised_flags();
    if (!flags) return status;
    set_raised_flags(0);
    return status < 0 ? -1 : as_numpys_errors(flags);
}

/* One axis for each loop, kept and then summed. It has length one where the operand stays put. */
NOINLINE static PyObject *view_along(const LoopNest *nest, const Operand *operand, int which) {
    npy_intp shape[2 * MAX_LOOPS], strides[2 * MAX_LOOPS];
    int kept = nest->kept.count, ndim = kept + nest->summed.count;
    for (int axis = 0; axis < ndim; axis++) {
        const Loop *loop = axis < kept ? &nest->kept.at[axis] : &nest->summed.at[axis - kept];
        strides[axis] = loop->steps[which], shape[axis] = strides[axis] ? loop->size : 1;
    }
    return array_over(&(Operand){operand->dtype, operand->data, shape, strides, ndim, 0});
}

/* Those of the errors that np.errstate does not ignore, and that NumPy's function reports; or -1. */
int heeded_errors(const Hook *hook, const PyArray_Descr *dtype, int errors) {
    if (errors < 0) return -1;
    if (!errors || !hook->error_name || !(PyDataType_ISFLOAT(dtype) || PyDataType_ISCOMPLEX(dtype))) return 0;
    int heeded = errors_from(PyObject_CallNoArgs(policy.heeded_errors));
    return heeded < 0 ? -1 : errors & heeded;
}

/* Those of the errors that the product itself has met, or -1. */
int real_errors(const LoopNest *nest, const Operand *factors, const Operand *out, int errors) {
    return errors_from(PyObject_CallFunction(policy.product_errors, "iNNNd", errors, view_along(nest, &factors[A], A),
                                             view_along(nest, &factors[B], B), view_along(nest, out, OUT),
                                             iterations_of(&nest->summed)));
}

/* Warns, raises or calls back, as np.errstate says. Returns -1 if there is an exception. */
int give_errors(const Hook *hook, int errors) {
    return errors > 0 ? PyUFunc_GiveFloatingpointErrors(PyUnicode_AsUTF8(hook->error_name), errors) : errors;
}

/* As real_errors, for np.matmul's operands. The call's `out`, if it has none, is row-major. */
NOINLINE int errors_of_matmul(const Hook *hook, const Program *program, const Call *call, char *data, int errors) {
    errors = heeded_errors(hook, program->dtype, errors);
    if (errors <= 0) return errors;
    Operand fresh = {program->dtype, data, (const npy_intp *)program->words, NULL, program->ndim, 0};
    const Operand *x = call->operands;
    return errors_from(PyObject_CallFunction(policy.matmul_errors, "iNNN", errors, array_over(&x[A]), array_over(&x[B]),
                                             array_over(x[OUT].dtype ? &x[OUT] : &fresh)));
}
