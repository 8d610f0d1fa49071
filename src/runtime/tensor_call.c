/* The usual call on PyTorch's CPU tensors. It reads them through DLPack's table of C functions,
 * since each x.numpy() takes longer than a small product. Any doubt is left to Python. */
#include "runtime.h"

/* The parts of DLPack's ABI, version 1, that are read here. */
enum { DLPACK_MAJOR = 1, DLPACK_CPU = 1, DLPACK_FLOAT = 2 };
typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;
typedef struct {
    uint32_t major, minor;
    void *earlier_version, *allocate, *export_owned, *import_owned;
    int (*describe)(void *tensor, DLTensor *into);
} DLPackTable;

static const DLPackTable *table; /* NULL until Python has met a tensor */
static PyObject *tensor_type, *parameter_type, *from_numpy, *from_any, *requires_grad, *is_neg;
static PyObject *is_recording; /* () -> whether autograd is on; None inside a transform */

PyObject *serve_tensors(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *given[5], **kept[] = {&tensor_type, &parameter_type, &from_numpy, &from_any, &is_recording};
    if (!PyArg_ParseTuple(args, "OOOOOO", &capsule, given, given + 1, given + 2, given + 3, given + 4)) return NULL;
    const DLPackTable *offered = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (!offered || !(requires_grad = PyUnicode_InternFromString("requires_grad")) ||
        !(is_neg = PyUnicode_InternFromString("is_neg")))
        return NULL;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(kept); i++) Py_XSETREF(*kept[i], Py_NewRef(given[i]));
    if (offered->major == DLPACK_MAJOR && offered->describe) table = offered;
    Py_RETURN_NONE;
}

static bool is_tensor(PyObject *x) {
    return x && ((PyObject *)Py_TYPE(x) == tensor_type || (PyObject *)Py_TYPE(x) == parameter_type);
}

/* Takes the reference. */
static bool is_false(PyObject *answer) {
    bool result = answer == Py_False;
    Py_XDECREF(answer);
    return result;
}

/* An array over the tensor's memory; or NULL, perhaps with an exception, if it is not that plain. */
static PyObject *shared_array(PyObject *tensor, bool refuses_gradients) {
    DLTensor x;
    if (refuses_gradients && !is_false(PyObject_GetAttr(tensor, requires_grad))) return NULL;
    if (!is_false(PyObject_CallMethodNoArgs(tensor, is_neg)) || table->describe(tensor, &x) != 0) return NULL;
    bool is_float = x.code == DLPACK_FLOAT && x.lanes == 1 && (x.bits == 32 || x.bits == 64);
    if (!is_float || x.device_type != DLPACK_CPU || !x.data || !x.strides || x.ndim > NPY_MAXDIMS) return NULL;

    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    for (int axis = 0; axis < x.ndim; axis++) shape[axis] = x.shape[axis], strides[axis] = x.strides[axis] * (x.bits / 8);
    PyArray_Descr *dtype = PyArray_DescrFromType(x.bits == 32 ? NPY_FLOAT32 : NPY_FLOAT64);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, x.ndim, shape, strides, x.data + x.byte_offset, 0, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(tensor)) < 0) Py_CLEAR(array);
    return array;
}

/* Fills `arrays` with new references. False unless all inputs are tensors of one dtype, or a Packed. */
NOINLINE static bool share_inputs(PyObject **arrays, const Arguments *arguments) {
    PyObject *recording = PyObject_CallNoArgs(is_recording);
    bool is_plain = recording && recording != Py_None, refuses_gradients = !is_false(recording);
    for (int slot = 0; is_plain && slot < OUT; slot++) {
        PyObject *x = arguments->operands[slot];
        if (!x || (slot == B && flags_of(x) & PACKED && arguments->function <= GEMM)) continue;
        is_plain = is_tensor(x) && (arrays[slot] = shared_array(x, refuses_gradients)) &&
                   PyArray_TYPE((PyArrayObject *)arrays[slot]) == PyArray_TYPE((PyArrayObject *)arrays[A]);
    }
    return is_plain;
}

/* Returns NotImplemented for any other call. */
PyObject *dispatch_on_tensors(const Arguments *arguments) {
    if (!table || !is_tensor(arguments->operands[A]) || arguments->operands[OUT] || arguments->dtype)
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *arrays[OUT] = {0}, *result = NULL;
    if (share_inputs(arrays, arguments)) {
        Arguments shared = *arguments;
        for (int slot = 0; slot < OUT; slot++)
            if (arrays[slot]) shared.operands[slot] = arrays[slot];
        result = dispatch(&shared, NULL);
        bool is_float = result && PyArray_Check(result) && PyArray_ISFLOAT((PyArrayObject *)result);
        if (result) Py_SETREF(result, PyObject_CallOneArg(is_float ? from_numpy : from_any, result));
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear(); /* Python says what is wrong, in better words */
        result = Py_NewRef(Py_NotImplemented);
    }
    for (int slot = 0; slot < OUT; slot++) Py_XDECREF(arrays[slot]);
    return result;
}
