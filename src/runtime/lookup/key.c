/* Cache keys: the exact one, and a coarser one that small problems of every size share. */
#include "lookup.h"

enum { HEADER_WORDS = 2, NDIM_SHIFT = 32, MAX_SPECS = 4096 };

static uint64_t dtype_code(const PyArray_Descr *dtype) {
    return dtype ? (uint64_t)(dtype->type_num + 2) << 1 | !PyArray_ISNBO(dtype->byteorder) : 0;
}

static uint64_t operand_code(const Operand *operand) {
    return dtype_code(operand->dtype) | (uint64_t)operand->flags << 24 | (uint64_t)operand->ndim << NDIM_SHIFT;
}

static uint64_t *write_header(uint64_t *word, const Call *call) {
    *word++ = call->function | call->alpha_kind << 4 | call->beta_kind << 8 | call->activation << 12 |
              call->aliases << 16 | dtype_code(call->dtype) << 32;
    *word++ = call->threads | (uint64_t)call->kernel << 32;
    return word;
}

static inline uint64_t *write_operand(uint64_t *restrict word, const Operand *operand) {
    *word++ = operand->dtype ? operand_code(operand) : 0;
    for (int axis = 0; operand->dtype && axis < operand->ndim; axis++) {
        *word++ = operand->shape[axis];
        *word++ = operand->shape[axis] > 1 ? operand->strides[axis] : 0;
    }
    return word;
}

void exact_key(Key *key, const Call *call) {
    uint64_t *word = write_header(key->words, call);
#pragma GCC unroll 6
    for (int slot = 0; slot < SLOTS; slot++) word = write_operand(word, &call->operands[slot]);
    key->length = word - key->words;
}

/* A number that stands for the spec in keys, and never for another. Returns -1 on failure. */
int64_t number_of_spec(PyObject *spec) {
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

/* False if it does not fit, which takes hundreds of operands. */
bool contraction_key(Key *key, int64_t spec, const Operand *operands, Py_ssize_t count, int threads, int kernel) {
    uint64_t *word = key->words;
    *word++ = FUNCTIONS | (uint64_t)spec << 4;
    *word++ = threads | (uint64_t)kernel << 32;
    for (const Operand *operand = operands; operand < operands + count; operand++) {
        if (1 + (operand->dtype ? 2 * operand->ndim : 0) > key->words + KEY_WORDS - word) return false;
        word = write_operand(word, operand);
    }
    key->length = word - key->words;
    return true;
}

/* Whether two exact keys agree on everything about their inputs. */
bool same_inputs(const Key *key, const uint64_t *other) {
    size_t i = HEADER_WORDS;
    for (int slot = 0; slot < OUT; slot++)
        for (size_t end = i + 1 + 2 * (key->words[i] >> NDIM_SHIFT); i < end; i++)
            if (key->words[i] != other[i]) return false;
    return true;
}

static uint64_t step_class(int64_t step, int64_t itemsize) { return step == 0 ? 0 : step == itemsize ? 1 : 2; }

void class_key(Key *key, const Call *call, const Geometry *geometry, SizeClass size_class) {
    uint64_t *word = write_header(key->words, call);
    for (int slot = 0; slot < SLOTS; slot++) {
        const Operand *operand = &call->operands[slot];
        Steps steps = geometry->steps[slot];
        *word = 0;
        if (operand->dtype) {
            int64_t size = PyDataType_ELSIZE(operand->dtype);
            *word = operand_code(operand) | step_class(steps.row, size) << 48 | step_class(steps.col, size) << 50 |
                    (uint64_t)(llabs(steps.row) < llabs(steps.col)) << 52;
        }
        word++;
    }
    *word = (geometry->m == 1) | (geometry->n == 1) << 1 | size_class << 2 |
            (call->aliases & laid_out_like_out(geometry)) << 4;
    key->length = word + 1 - key->words;
}
