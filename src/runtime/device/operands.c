/* Reads arrays on a GPU, by asking their library. */
#include "device.h"

/* The fields of what Library.read returns. The last is optional. */
enum { READ_DTYPE, READ_SHAPE, READ_STRIDES, READ_ADDRESS, READ_DEVICE, READ_FLAGS };

struct Reading {
    PyObject *fields; /* owned; keeps the dtype alive */
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
};

static PyObject *unwrapped(PyObject *operand) {
    return PyObject_TypeCheck(operand, &WrapperType) ? ((Wrapper *)operand)->array : operand;
}

/* Returns the library that all the operands belong to, borrowed, or NULL without an exception. */
PyObject *library_of(PyObject *by_type, PyObject *const *inputs, Py_ssize_t count, PyObject *out) {
    PyObject *library = NULL;
    for (Py_ssize_t i = 0; i <= count; i++) {
        PyObject *array = i == count ? out : inputs[i] ? unwrapped(inputs[i]) : NULL;
        if (!array) continue;
        PyObject *own = PyDict_GetItem(by_type, (PyObject *)Py_TYPE(array));
        if (!own || (library && own != library)) return NULL;
        library = own;
    }
    return library;
}

static int unpack(Operand *operand, Reading *reading, bool strides_count_elements) {
    PyObject *dtype, *shape, *strides;
    Py_ssize_t count = PyTuple_Check(reading->fields) ? PyTuple_GET_SIZE(reading->fields) : 0;
    if (count < READ_FLAGS || !PyArray_DescrCheck(dtype = PyTuple_GET_ITEM(reading->fields, READ_DTYPE)) ||
        !PyTuple_Check(shape = PyTuple_GET_ITEM(reading->fields, READ_SHAPE)) ||
        !PyTuple_Check(strides = PyTuple_GET_ITEM(reading->fields, READ_STRIDES)) ||
        PyTuple_GET_SIZE(shape) != PyTuple_GET_SIZE(strides)) {
        PyErr_SetString(PyExc_TypeError, "an array on a GPU has no plain dtype, shape and strides");
        return CALL_FAILED;
    }
    if (PyTuple_GET_SIZE(shape) > NPY_MAXDIMS) {
        PyErr_Format(PyExc_ValueError, "an array can have at most %d dimensions", NPY_MAXDIMS);
        return CALL_FAILED;
    }
    operand->dtype = (PyArray_Descr *)dtype;
    operand->data = PyLong_AsVoidPtr(PyTuple_GET_ITEM(reading->fields, READ_ADDRESS));
    operand->shape = reading->shape;
    operand->strides = reading->strides;
    operand->ndim = (int)PyTuple_GET_SIZE(shape);
    operand->flags = count > READ_FLAGS ? (int)PyLong_AsLong(PyTuple_GET_ITEM(reading->fields, READ_FLAGS)) : 0;
    npy_intp unit = strides_count_elements ? PyDataType_ELSIZE(operand->dtype) : 1;
    for (int axis = 0; axis < operand->ndim; axis++) {
        reading->shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis));
        reading->strides[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(strides, axis)) * unit;
    }
    return PyErr_Occurred() ? CALL_FAILED : CALL_READY;
}

static int read_array(DeviceCall *call, Py_ssize_t i, PyObject *given, bool strides_count_elements) {
    PyObject *array = unwrapped(given);
    PyObject *fields = call->readings[i].fields = PyObject_CallMethodOneArg(call->library, device_names.read_, array);
    if (!fields || fields == Py_None) return fields ? CALL_FOREIGN : CALL_FAILED;
    Operand *operand = &call->operands[i];
    if (unpack(operand, &call->readings[i], strides_count_elements) < 0) return CALL_FAILED;
    if (given != array) operand->flags ^= ((Wrapper *)given)->flags & CONJUGATED;
    call->bases[ARGUMENT_FIRST_OPERAND + i] = (uintptr_t)operand->data;
    long device = PyLong_AsLong(PyTuple_GET_ITEM(fields, READ_DEVICE));
    if (device == -1 && PyErr_Occurred()) return CALL_FAILED;
    if (!call->first) call->first = array, call->device = device;
    return device == call->device ? CALL_READY : CALL_FOREIGN;
}

/* An absent operand is NULL. Whatever this returns, release the call afterwards. */
int read_device_call(DeviceCall *call, PyObject *library, PyObject *const *inputs, Py_ssize_t count, PyObject *out) {
    *call = (DeviceCall){.library = library, .out = out};
    call->operands = PyMem_Calloc(count + 1, sizeof *call->operands);
    call->bases = PyMem_Calloc(ARGUMENT_FIRST_OPERAND + count + 1, sizeof *call->bases);
    call->readings = PyMem_New(Reading, count + 1); /* too large for a small stack */
    if (!call->operands || !call->bases || !call->readings) return PyErr_NoMemory(), CALL_FAILED;
    while (call->count <= count) call->readings[call->count++].fields = NULL;

    PyObject *unit = PyObject_GetAttr(library, device_names.strides_count_elements_);
    int status = unit ? CALL_READY : CALL_FAILED;
    for (Py_ssize_t i = 0; status == CALL_READY && i <= count; i++) {
        PyObject *given = i == count ? out : inputs[i];
        if (given) status = read_array(call, i, given, unit == Py_True);
    }
    Py_XDECREF(unit);
    return status == CALL_READY && call->operands[count].flags ? CALL_FOREIGN : status;
}

void release_device_call(DeviceCall *call) {
    for (Py_ssize_t i = 0; i < call->count; i++) Py_XDECREF(call->readings[i].fields);
    PyMem_Free(call->readings);
    PyMem_Free(call->bases);
    PyMem_Free(call->operands);
}
