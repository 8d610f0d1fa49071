/* A contraction's stages: programs that run in turn, on its operands and on intermediate results. */
#include "program.h"

/* A workspace up to this size is kept for the next call, as scratch is. A larger one is NumPy's. */
enum { MAX_KEPT_BYTES = 16 << 20 };

typedef struct {
    Program *program;
    struct {
        int64_t base, offset;
    } places[SLOTS];
} Stage;

typedef struct {
    PyObject_VAR_HEAD
    Py_ssize_t workspace_bytes;
    int is_scalar, is_view;
    Stage stages[];
} Chain;

static int read_stage(Stage *stage, PyObject *pair) {
    PyObject *program, *words;
    if (!PyArg_ParseTuple(pair, "O!O!", &ProgramType, &program, &PyTuple_Type, &words)) return -1;
    stage->program = (Program *)Py_NewRef(program);
    for (int i = 0; i < 2 * SLOTS && !PyErr_Occurred(); i++) {
        PyObject *word = PyTuple_GetItem(words, i);
        if (word) *(i % 2 ? &stage->places[i / 2].offset : &stage->places[i / 2].base) = PyLong_AsLongLong(word);
    }
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *chain_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *stages;
    Py_ssize_t workspace_bytes;
    int is_scalar, is_view = 0;
    if (!PyArg_ParseTuple(args, "O!np|p", &PyTuple_Type, &stages, &workspace_bytes, &is_scalar, &is_view)) return NULL;
    Chain *self = (Chain *)type->tp_alloc(type, PyTuple_GET_SIZE(stages));
    if (!self) return NULL;
    self->workspace_bytes = workspace_bytes;
    self->is_scalar = is_scalar;
    self->is_view = is_view;
    for (Py_ssize_t i = 0; self && i < PyTuple_GET_SIZE(stages); i++)
        if (read_stage(&self->stages[i], PyTuple_GET_ITEM(stages, i)) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static void chain_dealloc(PyObject *self) {
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++) Py_XDECREF(((Chain *)self)->stages[i].program);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ChainType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "gemmsmith._runtime.Chain",
    .tp_basicsize = offsetof(Chain, stages),
    .tp_itemsize = sizeof(Stage),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = chain_new,
    .tp_dealloc = chain_dealloc,
};

static int run_stages(const Chain *chain, char **bases) {
    Call call; /* run_program reads only its addresses, scalars and aliases */
    call.aliases = 0;
    call.alpha = call.beta = (Scalar){1, 0, 1};
    for (const Stage *stage = chain->stages; stage < chain->stages + Py_SIZE(chain); stage++) {
        for (int slot = 0; slot < SLOTS; slot++)
            call.operands[slot].data =
                (char *)((uintptr_t)bases[stage->places[slot].base] + stage->places[slot].offset);
        if (run_program(stage->program, &call, call.operands[OUT].data) < 0) return -1;
        if (!stage->program->is_tiny && stage + 1 < chain->stages + Py_SIZE(chain) && run_signal_handlers() < 0)
            return -1;
    }
    return 0;
}

/* All of it is taken before the first stage, so running out of memory is found out at once. */
static int run_in_workspace(const Chain *chain, char **bases) {
    npy_intp size = chain->workspace_bytes;
    if (size == 0) return run_stages(chain, bases);
    Scratch scratch = {0};
    PyObject *array = NULL;
    if (size <= MAX_KEPT_BYTES ? take_scratch(&scratch, size) < 0 : !(array = PyArray_SimpleNew(1, &size, NPY_UINT8)))
        return -1;
    bases[BASE_WORKSPACE] = array ? PyArray_BYTES((PyArrayObject *)array) : scratch.start;
    int status = run_stages(chain, bases);
    if (array)
        Py_DECREF(array);
    else
        return_scratch(scratch);
    return status;
}

bool is_view(const Program *program) { return program->chain && ((const Chain *)program->chain)->is_view; }

PyObject *view_of(const Program *program, PyArrayObject *array) {
    const npy_intp *shape = (const npy_intp *)program->words;
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array)),
                                          program->ndim, shape, shape + program->ndim, PyArray_DATA(array),
                                          PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(array)) < 0) Py_CLEAR(view);
    return view ? PyArray_Return((PyArrayObject *)view) : NULL;
}

PyObject *run_chain(const Program *program, char **bases, PyObject *first, PyObject *out) {
    const Chain *chain = (const Chain *)program->chain;
    PyObject *result = out ? Py_NewRef(out) : new_result_like(program, first);
    if (!result) return NULL;
    bases[BASE_NULL] = bases[BASE_WORKSPACE] = bases[BASE_PRIVATE] = NULL;
    bases[BASE_TABLE] = (char *)bases;
    bases[BASE_RESULT] = PyArray_BYTES((PyArrayObject *)result);
    if (run_in_workspace(chain, bases) < 0) Py_CLEAR(result);
    return result && !out && program->ndim == 0 && chain->is_scalar ? PyArray_Return((PyArrayObject *)result) : result;
}
