/* Calls as the tuples that the planners read. */
#include "shapes.h"

/* The tuple that Call.from_runtime reads. It holds no address and no scalar's value. */
PyObject *describe_call(const Call *call) {
    const Operand *x = call->operands;
    Geometry geometry;
    return Py_BuildValue("i(NNNNNN)iiiOiiii", call->function, describe_operand(x + A), describe_operand(x + B),
                         describe_operand(x + C), describe_operand(x + BIAS), describe_operand(x + WEIGHTS),
                         describe_operand(x + OUT), call->alpha_kind, call->beta_kind, call->activation,
                         call->dtype ? (PyObject *)call->dtype : Py_None, call->aliases, call->threads, call->kernel,
                         size_class_of(&geometry, call));
}

PyObject *describe_operands(const Contraction *call, const Operand *operands, int threads, int kernel) {
    PyObject *inputs = PyTuple_New(call->count);
    for (Py_ssize_t i = 0; inputs && i < call->count; i++) {
        PyObject *input = describe_operand(&operands[i]);
        if (input)
            PyTuple_SET_ITEM(inputs, i, input);
        else
            Py_CLEAR(inputs);
    }
    return Py_BuildValue("ONNii", call->spec, inputs, describe_operand(&operands[call->count]), threads, kernel);
}
