/* A contraction's stages: programs that run in turn, on its operands and on intermediate results. */
#include "program.h"

enum {
    MAX_KEPT_BYTES = 16 << 20, /* such a workspace is kept for the next call, as scratch is; a larger one is NumPy's */
    FEW_BASES = 16,
};

/* After the result's shape and strides, the words give each stage a base and an offset for every slot. */
static int run_stages(const Program *program, char **bases) {
    Operand operands[SLOTS];
    Call call = new_call(GEMM, operands, OUT, 1);
    const int64_t *place = program->words + 2 * program->ndim;
    for (Py_ssize_t i = 0, count = PyTuple_GET_SIZE(program->stages); i < count; i++) {
        const Program *stage = (Program *)PyTuple_GET_ITEM(program->stages, i);
        for (int slot = 0; slot < SLOTS; slot++, place += 2)
            operands[slot].data = (char *)((uintptr_t)bases[place[0]] + place[1]);
        int64_t start = start_clock(program, stage);
        if (run_program(stage, &call, operands[OUT].data) < 0) return -1;
        stop_clock(program, start);
        if (!stage->is_tiny && i + 1 < count && run_signal_handlers() < 0) return -1;
    }
    return 0;
}

/* All of it is taken before the first stage, so running out of memory is found out at once. */
static int run_in_workspace(const Program *program, char **bases) {
    npy_intp size = program->shared_bytes;
    if (size == 0) return run_stages(program, bases);
    Scratch scratch = {0};
    PyObject *array = NULL;
    if (size <= MAX_KEPT_BYTES ? take_scratch(&scratch, size) < 0 : !(array = PyArray_SimpleNew(1, &size, NPY_UINT8)))
        return -1;
    bases[BASE_WORKSPACE] = array ? PyArray_BYTES((PyArrayObject *)array) : scratch.start;
    int status = run_stages(program, bases);
    if (array)
        Py_DECREF(array);
    else
        return_scratch(scratch);
    return status;
}

int run_chain(const Program *program, const Call *call, char *out) {
    char *few[FEW_BASES];
    size_t count = BASE_FIRST_OPERAND + (size_t)call->inputs;
    char **bases = count <= FEW_BASES ? few : PyMem_New(char *, count);
    if (!bases) return PyErr_NoMemory(), -1;
    bases[BASE_NULL] = bases[BASE_WORKSPACE] = bases[BASE_PRIVATE] = NULL;
    bases[BASE_TABLE] = (char *)bases;
    bases[BASE_RESULT] = out;
    bases[BASE_ONES] = (char *)(program->words + 2 * program->ndim + 2 * SLOTS * PyTuple_GET_SIZE(program->stages));
    for (int i = 0; i < call->inputs; i++) bases[BASE_FIRST_OPERAND + i] = call->operands[i].data;
    int status = run_in_workspace(program, bases);
    if (bases != few) PyMem_Free(bases);
    return status;
}
