/* PyTorch's CPU tensors as arrays. The usual call reads them through DLPack's table of C functions,
 * since Python takes longer over that than a small product. Any doubt is left to Python.
 *
 * An array over an operand has the tensor's storage as its base. One over a result has the tensor. */
#include "entry.h"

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

static const DLPackTable *table; /* NULL until Python has met a tensor, or if PyTorch has none */
static PyObject *tensor_type, *parameter_type, *is_copy_on_write;
static PyObject *from_array;   /* (result) -> tensor */
static PyObject *is_recording; /* () -> whether autograd is on; None inside a transform or a mode */
static PyObject *requires_grad, *is_neg, *untyped_storage, *storage_offset, *nbytes;

PyObject *serve_tensors(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule, *given[7];
    PyObject **kept[] = {&tensor_type,      &parameter_type,          &tensor_maker.storage_type,
                         &is_copy_on_write, &tensor_maker.new_tensor, &from_array,
                         &is_recording};
    if (!PyArg_ParseTuple(args, "OOOOOOOO", &capsule, given, given + 1, given + 2, given + 3, given + 4, given + 5,
                          given + 6) ||
        !(requires_grad = PyUnicode_InternFromString("requires_grad")) ||
        !(is_neg = PyUnicode_InternFromString("is_neg")) ||
        !(untyped_storage = PyUnicode_InternFromString("untyped_storage")) ||
        !(storage_offset = PyUnicode_InternFromString("storage_offset")) ||
        !(nbytes = PyUnicode_InternFromString("nbytes")))
        return NULL;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(kept); i++) Py_XSETREF(*kept[i], Py_NewRef(given[i]));
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const DLPackTable *offered = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        if (offered->major == DLPACK_MAJOR && offered->describe) table = offered;
    }
    Py_RETURN_NONE;
}

PyObject *array_in_storage(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *storage, *array = NULL;
    unsigned long long address;
    PyArray_Descr *dtype;
    PyArray_Dims shape = {0}, strides = {0};
    if (PyArg_ParseTuple(args, "OKO!O&O&", &storage, &address, &PyArrayDescr_Type, &dtype, PyArray_IntpConverter,
                         &shape, PyArray_IntpConverter, &strides)) {
        for (int axis = 0; axis < strides.len; axis++) strides.ptr[axis] *= PyDataType_ELSIZE(dtype);
        array = array_owned_by(storage, (void *)(uintptr_t)address, dtype, shape.len, shape.ptr, strides.ptr);
    }
    PyDimMem_FREE(shape.ptr);
    PyDimMem_FREE(strides.ptr);
    return array;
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

/* What a method returns, or -1 with an exception. */
static Py_ssize_t size_from(PyObject *object, PyObject *method) {
    PyObject *answer = PyObject_CallMethodNoArgs(object, method);
    Py_ssize_t size = answer ? PyLong_AsSsize_t(answer) : -1;
    Py_XDECREF(answer);
    return size;
}

/* An array over the tensor's memory; or NULL, perhaps with an exception, if it is not that plain. */
static PyObject *shared_array(PyObject *tensor, bool refuses_gradients) {
    DLTensor x;
    if (refuses_gradients && !is_false(PyObject_GetAttr(tensor, requires_grad))) return NULL;
    if (!is_false(PyObject_CallMethodNoArgs(tensor, is_neg))) return NULL;
    /* DLPack asks for a writable address, which counts as a write to such a tensor. */
    if (!is_false(PyObject_CallOneArg(is_copy_on_write, tensor)) || table->describe(tensor, &x) != 0) return NULL;
    bool is_float = x.code == DLPACK_FLOAT && x.lanes == 1 && (x.bits == 32 || x.bits == 64);
    if (!is_float || x.device_type != DLPACK_CPU || !x.data || !x.strides || x.ndim > NPY_MAXDIMS) return NULL;

    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS], itemsize = x.bits / 8, last = size_from(tensor, storage_offset);
    if (last < 0) return NULL;
    for (int axis = 0; axis < x.ndim; axis++) {
        shape[axis] = x.shape[axis], strides[axis] = x.strides[axis] * itemsize;
        last += (x.shape[axis] - 1) * x.strides[axis];
    }
    PyObject *storage = PyObject_CallMethodNoArgs(tensor, untyped_storage), *array = NULL;
    Py_ssize_t room = storage ? size_from(storage, nbytes) : -1;
    if (room >= 0 && (last + 1) * itemsize <= room) {
        PyArray_Descr *dtype = PyArray_DescrFromType(x.bits == 32 ? NPY_FLOAT32 : NPY_FLOAT64);
        array = array_owned_by(storage, x.data + x.byte_offset, dtype, x.ndim, shape, strides);
        Py_DECREF(dtype);
    }
    Py_XDECREF(storage);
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
PyObject *call_on_tensors(const Arguments *arguments) {
    if (!table || !is_tensor(arguments->operands[A]) || arguments->operands[OUT] || arguments->dtype)
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *arrays[OUT] = {0}, *result = NULL;
    if (share_inputs(arrays, arguments)) {
        Arguments shared = *arguments;
        for (int slot = 0; slot < OUT; slot++)
            if (arrays[slot]) shared.operands[slot] = arrays[slot];
        result = call_function(&shared, NULL);
        PyObject *base = result && PyArray_CheckExact(result) ? PyArray_BASE((PyArrayObject *)result) : NULL;
        if (result) Py_SETREF(result, is_tensor(base) ? Py_NewRef(base) : PyObject_CallOneArg(from_array, result));
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear(); /* Python says what is wrong, in better words */
        result = Py_NewRef(Py_NotImplemented);
    }
    for (int slot = 0; slot < OUT; slot++) Py_XDECREF(arrays[slot]);
    return result;
}
