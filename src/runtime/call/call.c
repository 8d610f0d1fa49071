/* Reduces arguments to a Call: addresses, shapes, strides and kinds of scalar. */
#include "call.h"

#include <math.h>
#include <numpy/arrayscalars.h>
#include <structmember.h>

/* ---- The base of View and Packed: an array and what to make of it. ---- */

static PyObject *wrapper_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *array;
    int flags;
    unsigned long long scales = 0;
    if (!PyArg_ParseTuple(args, "Oi|K", &array, &flags, &scales)) return NULL;
    Wrapper *self = (Wrapper *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->array = Py_NewRef(array);
    self->flags = flags;
    self->scales = (char *)(uintptr_t)scales;
    return (PyObject *)self;
}

static void wrapper_dealloc(PyObject *self) {
    Py_XDECREF(((Wrapper *)self)->array);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject WrapperType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "gemmsmith._runtime.Wrapper",
    .tp_basicsize = sizeof(Wrapper),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = wrapper_new,
    .tp_dealloc = wrapper_dealloc,
    .tp_members = (PyMemberDef[]){{"_array", T_OBJECT, offsetof(Wrapper, array), READONLY, NULL},
                                  {"_flags", T_INT, offsetof(Wrapper, flags), READONLY, NULL},
                                  {0}},
};

/* ---- Scalars ---- */

static int kind_of_whole(double value) {
    return value == 0 ? ZERO : value == 1 ? ONE : value == -1 ? MINUS_ONE : WHOLE;
}

static int read_real(Scalar *scalar, double value) {
    *scalar = (Scalar){.real = value};
    if (!isfinite(value) || value != floor(value)) return REAL;
    double size = fabs(value);
    uint64_t wrapped = (uint64_t)(size < 0x1p64 ? size : fmod(size, 0x1p64));
    scalar->whole = value < 0 ? -wrapped : wrapped;
    return kind_of_whole(value);
}

static int read_whole(Scalar *scalar, PyObject *number) {
    PyObject *whole = PyNumber_Long(number);
    if (!whole) return -1;
    *scalar = (Scalar){.real = PyLong_AsDouble(whole), .whole = PyLong_AsUnsignedLongLongMask(whole)};
    Py_DECREF(whole);
    if (!PyErr_Occurred()) return kind_of_whole(scalar->real);
    PyErr_SetString(PyExc_ValueError, "alpha and beta must fit in a float64");
    return -1;
}

/* For a type that may hold more than `rounded`, its float64: a long double or a Fraction can round
 * to 0, 1 or another whole number without being it. */
static int read_precise(Scalar *scalar, PyObject *number, double rounded) {
    int kind = read_real(scalar, rounded);
    if (kind == REAL || PyArray_IsScalar(number, Float)) return kind;
    PyObject *whole = PyNumber_Long(number);
    if (!whole) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return -1;
        PyErr_Clear(); /* it has only __float__ */
        return kind;
    }
    PyObject *answer = Py_TYPE(number)->tp_richcompare ? Py_TYPE(number)->tp_richcompare(number, whole, Py_EQ)
                                                       : Py_NewRef(Py_NotImplemented);
    int is_whole = !answer ? -1 : answer == Py_NotImplemented ? 1 : PyObject_IsTrue(answer);
    kind = is_whole < 0 ? -1 : is_whole ? read_whole(scalar, whole) : REAL;
    Py_XDECREF(answer);
    Py_DECREF(whole);
    return kind;
}

/* Returns the scalar's kind, or -1. */
static int read_scalar(Scalar *scalar, PyObject *number, const char *name) {
    if (PyFloat_Check(number)) return read_real(scalar, PyFloat_AS_DOUBLE(number));
    if (PyLong_Check(number) || PyArray_IsScalar(number, Integer) || PyArray_IsScalar(number, Bool))
        return read_whole(scalar, number);
    if (PyComplex_Check(number) || PyArray_IsScalar(number, ComplexFloating)) {
        Py_complex value = PyComplex_AsCComplex(number);
        if (PyErr_Occurred()) return -1;
        int kind = read_real(scalar, value.real);
        scalar->imag = value.imag;
        if (PyArray_IsScalar(number, CLongDouble)) {
            const npy_longdouble *parts = (const npy_longdouble *)&PyArrayScalar_VAL(number, CLongDouble);
            if (parts[1] != 0) return COMPLEX_TYPED | COMPLEX;
            if (parts[0] != value.real) kind = REAL;
        }
        return COMPLEX_TYPED | (value.imag == 0 ? kind : COMPLEX);
    }
    if (PyArray_IsZeroDim(number) && !PyArray_ISOBJECT((PyArrayObject *)number)) {
        PyObject *item = PyArray_ToScalar(PyArray_DATA((PyArrayObject *)number), (PyArrayObject *)number);
        int kind = item ? read_scalar(scalar, item, name) : -1;
        Py_XDECREF(item);
        return kind;
    }
    if (!PyArray_Check(number) && !PyUnicode_Check(number) && !PyBytes_Check(number)) {
        double value = PyFloat_AsDouble(number);
        if (!PyErr_Occurred()) return read_precise(scalar, number, value);
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return -1;
    }
    PyErr_Format(PyExc_TypeError, "%s must be a number, not %s", name, Py_TYPE(number)->tp_name);
    return -1;
}

static int read_activation(PyObject *name) {
    static const char *const names[] = {ACTIVATION_NAMES};
    for (size_t i = 0; PyUnicode_Check(name) && i < Py_ARRAY_LENGTH(names); i++)
        if (PyUnicode_CompareWithASCIIString(name, names[i]) == 0) return ACTIVATION_NONE + 1 + (int)i;
    PyErr_Format(PyExc_ValueError, "activation must be " ACTIVATION_LIST " or None, not %R", name);
    return -1;
}

/* ---- Operands ---- */

bool read_operand(Operand *operand, PyObject *object, int slot, Function function) {
    int flags = 0;
    if (!PyArray_CheckExact(object)) {
        if (slot == OUT || !PyObject_TypeCheck(object, &WrapperType)) return false;
        flags = ((Wrapper *)object)->flags & (CONJUGATED | PACKED | QUANTIZED | ROUNDS_ROWS);
        object = ((Wrapper *)object)->array;
        if (!PyArray_CheckExact(object)) return false;
        if (flags & PACKED && (slot != B || function > GEMM)) return false;
    }
    *operand = operand_of(object);
    operand->flags = flags;
    return true;
}

/* Of a Function. */
void find_aliases(Call *call) {
    const Operand *operands = call->operands;
    call->a_is_b = operands[B].data == operands[A].data;
    for (int slot = 0; operands[OUT].dtype && slot < OUT; slot++)
        if (operands[slot].data == operands[OUT].data) call->overwritten |= 1 << slot;
}

int flags_of(PyObject *operand) {
    bool is_wrapper = operand && !PyArray_CheckExact(operand) && PyObject_TypeCheck(operand, &WrapperType);
    return is_wrapper ? ((Wrapper *)operand)->flags : 0;
}

static bool is_plain_scalar(PyObject *x) {
    return !x || PyFloat_CheckExact(x) || PyLong_CheckExact(x) || PyComplex_CheckExact(x) || PyArray_CheckExact(x) ||
           PyArray_CheckAnyScalarExact(x);
}

/* Whether read_call would miss something: a keyword, a scalar's units, labels to compare, or
 * whether gram's c is Hermitian. */
bool needs_python(const Arguments *arguments) {
    if (arguments->axes || arguments->order || arguments->casting) return true;
    if (!is_plain_scalar(arguments->alpha) || !is_plain_scalar(arguments->beta)) return true;
    if (arguments->function == GRAM && arguments->operands[C]) return true;
    int labelled = 0;
    for (int slot = 0; slot < OUT; slot++) labelled += (flags_of(arguments->operands[slot]) & LABELLED) != 0;
    return labelled > 1;
}

/* Anything but plain arrays and their wrappers is foreign, for Python to convert. Scalars come
 * first because reading them may run Python code, which could reshape an array. */
int read_call(Call *call, Operand *operands, const Arguments *arguments) {
    *call = new_call(arguments->function, operands, OUT, 1);
    call->alpha_kind = arguments->alpha ? read_scalar(&call->alpha, arguments->alpha, "alpha") : ONE;
    if (call->alpha_kind < 0) return CALL_FAILED;
    call->beta_kind = arguments->beta ? read_scalar(&call->beta, arguments->beta, "beta") : ONE;
    if (call->beta_kind < 0) return CALL_FAILED;
    call->activation = arguments->activation ? read_activation(arguments->activation) : ACTIVATION_NONE;
    if (call->activation < 0) return CALL_FAILED;

    if (arguments->dtype && !PyArray_DescrConverter(arguments->dtype, &call->dtype)) {
        PyErr_Clear(); /* perhaps another library's dtype; if not, Python raises this again */
        return CALL_FOREIGN;
    }
    for (int slot = 0; slot < SLOTS; slot++) {
        Operand *operand = &call->operands[slot];
        operand->dtype = NULL;
        operand->data = NULL;
        PyObject *object = arguments->operands[slot];
        if (object && !read_operand(operand, object, slot, call->function)) {
            Py_CLEAR(call->dtype);
            return CALL_FOREIGN;
        }
    }
    find_aliases(call);
    if (call->operands[B].dtype && call->operands[B].flags & QUANTIZED)
        call->operands[WEIGHTS].data = ((Wrapper *)arguments->operands[B])->scales;
    call->c_is_hermitian = flags_of(arguments->operands[C]) & HERMITIAN;
    return CALL_READY;
}

/* A number that stands for the spec in keys, and never for another. Returns -1 on failure. */
int64_t number_of_spec(PyObject *spec) {
    enum { MAX_SPECS = 4096 };
    static PyObject *numbers;
    static int64_t next;
    if (!numbers && !(numbers = PyDict_New())) return -1;
    PyObject *found = PyDict_GetItemWithError(numbers, spec);
    if (found || PyErr_Occurred()) return found ? PyLong_AsLongLong(found) : -1;
    if (PyDict_GET_SIZE(numbers) >= MAX_SPECS) PyDict_Clear(numbers);
    int64_t number = next++;
    PyObject *value = PyLong_FromLongLong(number);
    int status = value ? PyDict_SetItem(numbers, spec, value) : -1;
    Py_XDECREF(value);
    return status < 0 ? -1 : number;
}

PyObject *describe_operand(const Operand *operand) {
    if (!operand->dtype) Py_RETURN_NONE;
    return Py_BuildValue("ONNi", operand->dtype, PyArray_IntTupleFromIntp(operand->ndim, operand->shape),
                         PyArray_IntTupleFromIntp(operand->ndim, operand->strides), operand->flags);
}

/* Borrowed, from an operand or from NumPy's built-in dtypes. Any two of its numbers have one. */
PyArray_Descr *common_type(const Operand *a, const Operand *b) {
    if (a->dtype == b->dtype && PyArray_ISNBO(a->dtype->byteorder)) return a->dtype;
    PyArray_Descr *promoted = PyArray_PromoteTypes(a->dtype, b->dtype);
    PyArray_Descr *native = PyArray_DescrFromType(promoted->type_num);
    Py_DECREF(promoted);
    Py_DECREF(native);
    return native;
}
