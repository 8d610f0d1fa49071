/* A program: the steps that Python has planned for one call, and the result to allocate. */
#include "program.h"

static int read_words(int64_t *words, PyObject *tuple) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        if ((words[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i))) == -1 && PyErr_Occurred()) return -1;
    return 0;
}

/* `words` is the shape, the strides, then parameters; a step is (address, tasks, first word). */
static PyObject *program_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"dtype",
                            "ndim",
                            "words",
                            "steps",
                            "closing_steps",
                            "rounds",
                            "threads",
                            "private_bytes",
                            "shared_bytes",
                            "sources",
                            "in_place",
                            "is_tiny",
                            "is_transposed",
                            "is_permuted",
                            "serves_class",
                            "calls_until_hot",
                            "fallback",
                            "chain",
                            NULL};
    PyObject *dtype, *words, *steps, *fallback, *chain;
    int ndim, closing_steps, threads, in_place, is_tiny, is_transposed, is_permuted, serves_class;
    long long rounds, private_bytes, shared_bytes, calls_until_hot;
    unsigned char from[SLOTS];
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!iO!O!iLiLL(bbbbbb)ippppLOO", names, &PyArrayDescr_Type, &dtype,
                                     &ndim, &PyTuple_Type, &words, &PyTuple_Type, &steps, &closing_steps, &rounds,
                                     &threads, &private_bytes, &shared_bytes, from, from + 1, from + 2, from + 3,
                                     from + 4, from + 5, &in_place, &is_tiny, &is_transposed, &is_permuted,
                                     &serves_class, &calls_until_hot, &fallback, &chain))
        return NULL;
    if (PyTuple_GET_SIZE(steps) > MAX_STEPS)
        return PyErr_Format(PyExc_ValueError, "a program has at most %d steps", MAX_STEPS);

    Program *self = (Program *)type->tp_alloc(type, PyTuple_GET_SIZE(words));
    if (!self) return NULL;
    self->dtype = (PyArray_Descr *)Py_NewRef(dtype);
    self->fallback = fallback == Py_None ? NULL : Py_NewRef(fallback);
    self->chain = chain == Py_None ? NULL : Py_NewRef(chain);
    self->ndim = ndim;
    self->step_count = (int)PyTuple_GET_SIZE(steps);
    self->closing_steps = closing_steps;
    self->threads = threads;
    self->in_place = in_place;
    self->is_tiny = is_tiny;
    self->is_transposed = is_transposed;
    self->is_permuted = is_permuted;
    self->serves_class = serves_class;
    self->rounds = rounds;
    self->private_bytes = private_bytes;
    self->shared_bytes = shared_bytes;
    self->calls_until_hot = calls_until_hot;
    memcpy(self->sources, from, SLOTS);

    bool failed = read_words(self->words, words) < 0;
    for (int i = 0; i < self->step_count && !failed; i++) {
        unsigned long long address = 0;
        long long count = 0;
        failed = !PyArg_ParseTuple(PyTuple_GET_ITEM(steps, i), "KLn", &address, &count, &self->steps[i].params);
        self->steps[i].task = (Task)(uintptr_t)address;
        self->steps[i].count = count;
    }
    self->is_one_call =
        is_one_tiny_task(self) && ndim > 0 && !private_bytes && !shared_bytes && !calls_until_hot && !serves_class;
    if (failed) Py_CLEAR(self);
    return (PyObject *)self;
}

static void program_dealloc(PyObject *self) {
    Py_XDECREF(((Program *)self)->dtype);
    Py_XDECREF(((Program *)self)->fallback);
    Py_XDECREF(((Program *)self)->chain);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ProgramType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "gemmsmith._runtime.Program",
    .tp_basicsize = offsetof(Program, words),
    .tp_itemsize = sizeof(int64_t),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = program_new,
    .tp_dealloc = program_dealloc,
};

/* Takes over a planner's answer, which may be NULL. */
Program *as_program(PyObject *answer) {
    if (!answer || Py_IS_TYPE(answer, &ProgramType)) return (Program *)answer;
    Py_DECREF(answer);
    return (Program *)PyErr_Format(PyExc_TypeError, "the planner returned no program");
}

/* With room for so many words, which the caller fills in. */
Program *copy_program(const Program *model, Py_ssize_t words) {
    Program *program = PyObject_NewVar(Program, &ProgramType, words);
    if (!program) return NULL;
    size_t header = sizeof(PyVarObject);
    memcpy((char *)program + header, (const char *)model + header, offsetof(Program, words) - header);
    Py_INCREF(program->dtype);
    Py_XINCREF(program->fallback);
    Py_XINCREF(program->chain);
    return program;
}

/* A call's geometry with the operands in their roles, and transposed if the program's steps are. */
Geometry as_program_sees(const Program *program, const Geometry *geometry) {
    bool flip = program->is_transposed;
    Geometry seen = *geometry;
    if (flip) seen.m = geometry->n, seen.n = geometry->m;
    for (int role = 0; role < SLOTS; role++) {
        Steps steps = geometry->steps[program->sources[role]];
        seen.steps[role] = flip ? (Steps){steps.batch, steps.col, steps.row} : steps;
    }
    return seen;
}

/* Copies a class's program, whose one step reads a Geometry, for another member of the class. */
Program *fit_program(const Program *model, const Geometry *geometry, const Call *call) {
    Program *program = copy_program(model, Py_SIZE(model));
    if (!program) return NULL;
    memcpy(program->words, model->words, Py_SIZE(model) * sizeof *model->words);

    int64_t m = geometry->m, n = geometry->n, itemsize = PyDataType_ELSIZE(program->dtype);
    Steps fresh = program->is_permuted ? (Steps){0, itemsize, m * itemsize} : (Steps){0, n * itemsize, itemsize};
    int64_t *words = program->words;
    if (program->ndim == 3) {
        fresh.batch = m * n * itemsize;
        words[0] = geometry->count, words[1] = m, words[2] = n; /* a stack is never permuted */
    } else if (program->ndim == 2) {
        words[0] = m, words[1] = n, words[2] = fresh.row, words[3] = fresh.col;
    } else if (program->ndim == 1) {
        words[0] = m * n;
    }

    Geometry with_out = *geometry;
    if (!call->operands[OUT].dtype) with_out.steps[OUT] = fresh;
    *(Geometry *)(words + program->steps[0].params) = as_program_sees(program, &with_out);

    /* A shape that comes back is worth planning; a tiny one only once it can repay a compile. */
    int64_t volume = volume_of(geometry);
    program->is_tiny = volume <= TINY_VOLUME;
    program->is_borrowed = !program->is_tiny;
    program->calls_until_hot = program->is_tiny ? COMPILE_VOLUME / (volume + CALL_VOLUME) : 1 + PLAN_VOLUME / volume;
    return program;
}

/* A handler's own arithmetic is no part of the call. */
int run_signal_handlers(void) {
    int flags = raised_flags(), status = PyErr_CheckSignals();
    set_raised_flags(flags);
    return status;
}

static bool signal_raised(void *argument) {
    PyThreadState **state = argument;
    PyEval_RestoreThread(*state);
    bool raised = run_signal_handlers() < 0;
    *state = PyEval_SaveThread();
    return raised;
}

static int run_steps(const Program *program, const Frame *frame, char *private, bool must_finish) {
    Team *team = NULL;
    if (program->threads > 1) {
        int flags = raised_flags(); /* both may run Python */
        if (place_new_workers(program->threads) < 0 || choose_team(&team) < 0) return -1;
        set_raised_flags(flags);
    }
    Step steps[MAX_STEPS];
    for (int i = 0; i < program->step_count; i++) {
        const ProgramStep *step = &program->steps[i];
        steps[i] = (Step){step->task, program->words + step->params, step->count};
    }
    PyThreadState *state = program->is_tiny ? NULL : PyEval_SaveThread();
    Job job = {frame,
               steps,
               program->step_count,
               program->closing_steps,
               program->threads,
               program->rounds,
               private,
               program->private_bytes,
               state && !must_finish ? signal_raised : NULL,
               &state,
               team};
    Outcome outcome = run_job(&job);
    if (state) PyEval_RestoreThread(state);
    if (outcome == JOB_FORKED && !PyErr_Occurred())
        PyErr_SetString(PyExc_RuntimeError, "a signal handler forked during this call");
    return outcome == JOB_DONE ? 0 : -1;
}

/* Needs the GIL, and releases it unless the program is tiny. As in NumPy, no signal handler finds one
 * of NumPy's sums in place half done, which would have lost the operand. */
int run_program(const Program *program, const Call *call, char *out) {
    Frame frame;
    for (int slot = 0; slot < OUT; slot++) frame.addresses[slot] = call->operands[program->sources[slot]].data;
    frame.addresses[OUT] = out;
    frame.alpha = call->alpha;
    frame.beta = call->beta;

    Scratch scratch = {0};
    size_t size = program->shared_bytes + program->private_bytes;
    if (size && take_scratch(&scratch, size) < 0) return -1;
    frame.shared = scratch.start;
    char *private = (char *)((uintptr_t)scratch.start + program->shared_bytes);

    int status = 0;
    const ProgramStep *first = program->steps;
    if (is_one_tiny_task(program))
        first->task(&frame, program->words + first->params, private, 0, 0);
    else
        status =
            run_steps(program, &frame, private, call->aliases & FROM_NUMPY && call->aliases & (OUT_IS_A | OUT_IS_B));
    if (size) return_scratch(scratch);
    return status;
}
