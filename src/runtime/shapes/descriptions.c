/* Calls as the tuples that Call.from_runtime reads. They hold no address and no scalar's value. */
#include "shapes.h"

int alignment_of(const Operand *operand) {
    uintptr_t bits = (uintptr_t)operand->data | FULL_ALIGNMENT;
    return (int)(bits & (~bits + 1));
}

/* The first input that starts at the same address. A Function has fields for this. */
int first_alias_of(const Call *call, int index) {
    for (int i = 0; call->spec && i < index && index < call->inputs; i++)
        if (call->operands[i].data == call->operands[index].data) return i;
    return index;
}

static PyObject *describe_array(const Call *call, int index) { return describe_operand(&call->operands[index]); }

static PyObject *describe_address(const Call *call, int index) {
    return Py_BuildValue("ii", alignment_of(&call->operands[index]), first_alias_of(call, index));
}

static PyObject *describe_each(const Call *call, PyObject *(*describe)(const Call *, int)) {
    PyObject *tuple = PyTuple_New(call->inputs + call->outputs);
    for (int i = 0; tuple && i < PyTuple_GET_SIZE(tuple); i++) {
        PyObject *item = describe(call, i);
        PyTuple_SET_ITEM(tuple, i, item);
        if (!item) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *describe(const Call *call, SizeClass size_class, const Call *upper) {
    PyObject *placement = !call->gpu_library ? Py_NewRef(Py_None)
                                             : Py_BuildValue("OliN", call->gpu_library, call->gpu, call->options.tf32,
                                                             describe_each(call, describe_address));
    return Py_BuildValue("iONi(iiiO)i(iiiii)(ii)iNN", call->function, call->spec ? call->spec : Py_None,
                         describe_each(call, describe_array), call->inputs, call->alpha_kind, call->beta_kind,
                         call->activation, call->dtype ? (PyObject *)call->dtype : Py_None, call->overwritten,
                         call->a_is_b, call->c_is_hermitian, call->is_from_numpy, call->is_bulky,
                         call->options.is_normwise, call->options.threads, call->options.kernel, size_class,
                         upper ? describe(upper, size_class, NULL) : Py_NewRef(Py_None), placement);
}

PyObject *describe_call(const Call *call, const Bucket *bucket) {
    return describe(call, bucket->size_class, bucket->grain == FINE ? &bucket->upper : NULL);
}

PyObject *describe_with_bucket(const Call *call) {
    Bucket *bucket = new_bucket(call);
    PyObject *description = bucket ? describe_call(call, bucket) : NULL;
    PyMem_Free(bucket);
    return description;
}
