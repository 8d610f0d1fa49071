/* Cache keys: of one call, and of its bucket. */
#include "lookup.h"

static Key key; /* the GIL guards it */

static uint64_t dtype_code(const PyArray_Descr *dtype) {
    return dtype ? (uint64_t)(dtype->type_num + 2) << 1 | !PyArray_ISNBO(dtype->byteorder) : 0;
}

static uint64_t operand_code(const Operand *operand) {
    return dtype_code(operand->dtype) | (uint64_t)operand->flags << 24 | (uint64_t)operand->ndim << 32;
}

static uint64_t *write_header(const Call *call) {
    const Options *options = &call->options;
    uint64_t *word = key.words, flags = call->a_is_b | call->c_is_hermitian << 1 | call->is_from_numpy << 2 |
                                        call->is_bulky << 3 | options->is_normwise << 4 | options->tf32 << 5;
    *word++ = call->function | call->alpha_kind << 4 | call->beta_kind << 8 | call->activation << 12 |
              call->overwritten << 16 | flags << 24 | dtype_code(call->dtype) << 32;
    *word++ =
        options->threads | options->kernel << 12 | (call->outputs & 255) << 16 | (uint64_t)call->spec_number << 24;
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

static const Key *ended_at(const uint64_t *word) {
    key.length = (size_t)(word - key.words);
    return &key;
}

/* NULL if it does not fit, which takes hundreds of operands. No call on a GPU has the key of one on the
 * CPU, which has at least one thread. */
const Key *exact_key(const Call *call) {
    uint64_t *word = write_header(call);
    if (!call->spec && !call->gpu_library) { /* the same as below, in a tenth less of a tiny call's time */
#pragma GCC unroll 6
        for (int slot = 0; slot < SLOTS; slot++) word = write_operand(word, &call->operands[slot]);
        return ended_at(word);
    }
    if (call->gpu_library) *word++ = (uintptr_t)call->gpu_library, *word++ = (uint64_t)call->gpu;
    for (int i = 0; i < call->inputs + call->outputs; i++) {
        const Operand *operand = &call->operands[i];
        if (i >= SLOTS && 2 + (operand->dtype ? 2 * operand->ndim : 0) > key.words + KEY_WORDS - word) return NULL;
        word = write_operand(word, operand);
        if (call->gpu_library) *word++ = (uint64_t)first_alias_of(call, i) << 8 | alignment_of(operand);
    }
    return ended_at(word);
}

static uint64_t step_class(int64_t step, int64_t itemsize) { return step == 0 ? 0 : step == itemsize ? 1 : 2; }

const Key *bucket_key(const Call *call, const Bucket *bucket) {
    if (bucket->grain == FINE) {
        uint64_t *word = key.words + exact_key(&bucket->upper)->length;
        *word++ = ~(uint64_t)(bucket->size_class << 1 | !call->operands[OUT].dtype); /* unlike any coarse key's end */
        return ended_at(word);
    }
    const Geometry *geometry = &bucket->geometry;
    uint64_t *word = write_header(call);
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
    *word++ = (geometry->m == 1) | (geometry->n == 1) << 1 | bucket->size_class << 2 |
              (call->overwritten & laid_out_like_out(geometry)) << 4;
    return ended_at(word);
}
