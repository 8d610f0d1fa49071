/* Allocates a program's result, from NumPy or from PyTorch. */
#include "program.h"

TensorMaker tensor_maker;

PyObject *new_result(const Program *program) {
    const npy_intp *shape = (const npy_intp *)program->words;
    /* NumPy works out row-major strides faster than it checks given ones. */
    const npy_intp *strides = program->is_permuted ? shape + program->ndim : NULL;
    return PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(program->dtype), program->ndim, shape,
                                strides, NULL, 0, NULL);
}

PyObject *array_owned_by(PyObject *owner, void *data, PyArray_Descr *dtype, int ndim, const npy_intp *shape,
                         const npy_intp *strides) {
    Py_INCREF(dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, strides, data, NPY_ARRAY_WRITEABLE, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(owner)) < 0) Py_CLEAR(array);
    return array;
}

static bool is_over_tensor(PyObject *operand) {
    if (!PyArray_CheckExact(operand)) operand = ((Wrapper *)operand)->array;
    PyObject *base = PyArray_BASE((PyArrayObject *)operand);
    return base && (PyObject *)Py_TYPE(base) == tensor_maker.storage_type;
}

/* PyTorch can resize only memory that it allocated, so it allocates the result of a call on its tensors. */
PyObject *new_result_like(const Program *program, PyObject *operand) {
    if (!tensor_maker.storage_type || program->ndim == 0 || !is_over_tensor(operand)) return new_result(program);
    const npy_intp *shape = (const npy_intp *)program->words;
    const npy_intp *strides = program->is_permuted ? shape + program->ndim : NULL;
    if (PyArray_MultiplyList(shape, program->ndim) == 0) return new_result(program);
    PyObject *made = PyObject_CallFunction(
        tensor_maker.new_tensor, "NNO", PyArray_IntTupleFromIntp(program->ndim, shape),
        strides ? PyArray_IntTupleFromIntp(program->ndim, strides) : Py_NewRef(Py_None), program->dtype);
    PyObject *tensor, *array = NULL;
    unsigned long long address;
    if (made && PyArg_ParseTuple(made, "OK", &tensor, &address))
        array = array_owned_by(tensor, (void *)(uintptr_t)address, program->dtype, program->ndim, shape, strides);
    Py_XDECREF(made);
    return array;
}

/* The array, seen with the program's shape and strides. */
PyObject *view_of(const Program *program, PyArrayObject *array) {
    const npy_intp *shape = (const npy_intp *)program->words;
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array)),
                                          program->ndim, shape, shape + program->ndim, PyArray_DATA(array),
                                          PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(array)) < 0) Py_CLEAR(view);
    return view ? PyArray_Return((PyArrayObject *)view) : NULL;
}
