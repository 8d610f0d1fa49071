/* Makes arrays of the commonest operands that are not: numbers, lists, matrices and memory maps.
 * Whatever is unusual about one, such as a number that does not fit, is left to Python. */
#include "entry.h"

#include <float.h>
#include <math.h>

enum { WEAK_BOOL, WEAK_INT, WEAK_FLOAT, WEAK_COMPLEX, WEAK_KINDS };
static const double LARGEST_HALF = 65504;

static PyObject *matrix_type, *memmap_type;
static PyArray_Descr *promotions[NPY_NTYPES_LEGACY][WEAK_KINDS]; /* NumPy's own answers */

int init_conversion(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *zeros = numpy ? Py_BuildValue("OidD", Py_False, 0, 0.0, &(Py_complex){0, 0}) : NULL;
    bool is_ready = zeros && (matrix_type = PyObject_GetAttrString(numpy, "matrix")) &&
                    (memmap_type = PyObject_GetAttrString(numpy, "memmap"));
    for (int type = 0; type < NPY_NTYPES_LEGACY; type++)
        for (int kind = 0; is_ready && PyTypeNum_ISNUMBER(type) && kind < WEAK_KINDS; kind++) {
            PyObject *dtype = PyObject_CallMethod(numpy, "result_type", "NO", PyArray_DescrFromType(type),
                                                  PyTuple_GET_ITEM(zeros, kind));
            is_ready = (promotions[type][kind] = (PyArray_Descr *)dtype) != NULL;
        }
    Py_XDECREF(zeros);
    Py_XDECREF(numpy);
    return is_ready ? 0 : -1;
}

/* Python's own numbers are weak: they take the arrays' type where they can. -1 for anything else. */
static int weak_kind(PyObject *x) {
    if (PyFloat_CheckExact(x)) return WEAK_FLOAT;
    return PyLong_CheckExact(x) ? WEAK_INT : PyBool_Check(x) ? WEAK_BOOL : PyComplex_CheckExact(x) ? WEAK_COMPLEX : -1;
}

/* Exact types only: a subclass may have arithmetic of its own. */
bool is_plain_subclass(PyObject *x) {
    return (PyObject *)Py_TYPE(x) == matrix_type || (PyObject *)Py_TYPE(x) == memmap_type;
}

/* Whether np.asarray loses nothing of it. */
bool is_array_like(PyObject *x) {
    return weak_kind(x) >= 0 || PyList_CheckExact(x) || PyTuple_CheckExact(x) || is_plain_subclass(x) ||
           PyArray_CheckAnyScalarExact(x);
}

PyObject *as_array(PyObject *x) { return PyArray_FromAny(x, NULL, 0, 0, NPY_ARRAY_ENSUREARRAY, NULL); }

/* NumPy would warn of it. */
static bool overflows(PyObject *number, int type) {
    if (type != NPY_HALF && type != NPY_FLOAT && type != NPY_CFLOAT) return false;
    Py_complex value = PyComplex_AsCComplex(number);
    double largest = type == NPY_HALF ? LARGEST_HALF : FLT_MAX;
    return PyErr_Occurred() || (isfinite(value.real) && fabs(value.real) > largest) ||
           (isfinite(value.imag) && fabs(value.imag) > largest);
}

/* As weak_scalar in _interop/conversion.py. NULL, with or without an exception, leaves it to that. */
static PyObject *weak_array(PyObject *number, PyArray_Descr *const *inputs, int count) {
    PyArray_Descr *widest = NULL;
    for (int i = 0; i < count; i++) {
        if (!PyDataType_ISNUMBER(inputs[i])) return NULL;
        PyArray_Descr *dtype = promotions[inputs[i]->type_num][weak_kind(number)];
        if (!widest || PyDataType_ELSIZE(dtype) > PyDataType_ELSIZE(widest)) widest = dtype;
    }
    if (!widest) return as_array(number);
    if (overflows(number, widest->type_num)) return NULL;
    PyObject *array = PyArray_SimpleNewFromDescr(0, NULL, (PyArray_Descr *)Py_NewRef(widest));
    if (array && PyArray_Pack(widest, PyArray_DATA((PyArrayObject *)array), number) < 0) Py_CLEAR(array);
    return array;
}

/* A bit for each operand to convert; none if any other is foreign. */
static int convertible_slots(const Arguments *arguments) {
    int slots = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        PyObject *x = arguments->operands[slot];
        Operand operand;
        if (!x || read_operand(&operand, x, slot, arguments->function)) continue;
        if (!(slot == OUT ? is_plain_subclass(x) : is_array_like(x))) return 0;
        slots |= 1 << slot;
    }
    return slots;
}

/* Replaces those operands by new arrays, which `made` owns. Returns a status as read_call does. */
static int convert(Arguments *arguments, int slots, PyObject **made) {
    PyObject **operands = arguments->operands;
    PyArray_Descr *inputs[SLOTS];
    int count = 0;
    for (int slot = 0; slot < SLOTS; slot++)
        if (slots >> slot & 1 && weak_kind(operands[slot]) < 0 &&
            !(operands[slot] = made[slot] = as_array(operands[slot])))
            return CALL_FAILED;
    for (int slot = 0; slot < OUT; slot++) {
        Operand operand;
        if (operands[slot] && read_operand(&operand, operands[slot], slot, arguments->function))
            inputs[count++] = operand.dtype;
    }
    for (int slot = 0; slot < OUT; slot++)
        if (slots >> slot & 1 && !made[slot] &&
            !(operands[slot] = made[slot] = weak_array(operands[slot], inputs, count))) {
            PyErr_Clear();
            return CALL_FOREIGN;
        }
    return CALL_READY;
}

/* NotImplemented if the call is for Python. */
PyObject *call_converted(const Arguments *arguments, Plan *plan) {
    int slots = plan && plan->is_for_gpu ? 0 : convertible_slots(arguments);
    if (!slots) Py_RETURN_NOTIMPLEMENTED;
    Arguments plain = *arguments;
    PyObject *made[SLOTS] = {NULL};
    int status = convert(&plain, slots, made);
    PyObject *result = status == CALL_READY     ? call_function(&plain, plan)
                       : status == CALL_FOREIGN ? Py_NewRef(Py_NotImplemented)
                                                : NULL;
    if (result && result == made[OUT]) Py_SETREF(result, Py_NewRef(arguments->operands[OUT]));
    for (int slot = 0; slot < SLOTS; slot++) Py_XDECREF(made[slot]);
    return result;
}
