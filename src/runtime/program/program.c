/* A program: the steps that Python has planned for one call, and the result to allocate. */
#include "program.h"

static int read_words(int64_t *words, PyObject *tuple) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        if ((words[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i))) == -1 && PyErr_Occurred()) return -1;
    return 0;
}

/* _cpu/schedule/assembly.py explains the fields. A step is (address, tasks, first word). */
static PyObject *program_new(PyTypeObject *Py_UNUSED(type), PyObject *args, PyObject *kwargs) {
    /* clang-format off */
    static char *names[] = {"dtype", "ndim", "words", "steps", "closing_steps", "rounds", "threads", "private_bytes",
        "shared_bytes", "sources", "in_place", "is_tiny", "is_transposed", "is_permuted", "is_template", "is_view",
        "keeps_array", "calls_until_hot", "fallback", "stages", "on_gpu", "other_results", NULL};
    /* clang-format on */
    Program x = {.rounds = 1};
    PyObject *words = NULL, *steps = NULL;
    unsigned char *from = x.sources;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|$O!iO!O!iLiLL(bbbbbb)ippppppLOO!OO!", names, &PyArrayDescr_Type,
                                     &x.dtype, &x.ndim, &PyTuple_Type, &words, &PyTuple_Type, &steps, &x.closing_steps,
                                     &x.rounds, &x.threads, &x.private_bytes, &x.shared_bytes, from, from + 1, from + 2,
                                     from + 3, from + 4, from + 5, &x.in_place, &x.is_tiny, &x.is_transposed,
                                     &x.is_permuted, &x.is_template, &x.is_view, &x.keeps_array, &x.calls_until_hot,
                                     &x.fallback, &PyTuple_Type, &x.stages, &x.on_gpu, &PyTuple_Type, &x.other_results))
        return NULL;
    x.step_count = steps ? (int)PyTuple_GET_SIZE(steps) : 0;
    if (x.step_count > MAX_STEPS) return PyErr_Format(PyExc_ValueError, "a program has at most %d steps", MAX_STEPS);
    if (x.fallback == Py_None) x.fallback = NULL;
    Program *self = copy_program(&x, words ? PyTuple_GET_SIZE(words) : 0);
    if (!self) return NULL;

    bool failed = words && read_words(self->words, words) < 0;
    for (int i = 0; i < self->step_count && !failed; i++) {
        unsigned long long address = 0;
        long long count = 0;
        failed = !PyArg_ParseTuple(PyTuple_GET_ITEM(steps, i), "KLn", &address, &count, &self->steps[i].params);
        self->steps[i].task = (Task)(uintptr_t)address;
        self->steps[i].count = count;
    }
    self->is_one_call = is_one_tiny_task(self) && x.ndim > 0 && !x.private_bytes && !x.shared_bytes &&
                        !x.calls_until_hot && !x.is_template;
    if (failed) Py_CLEAR(self);
    return (PyObject *)self;
}

static void program_dealloc(PyObject *self) {
    Py_XDECREF(((Program *)self)->dtype);
    Py_XDECREF(((Program *)self)->fallback);
    Py_XDECREF(((Program *)self)->stages);
    Py_XDECREF(((Program *)self)->on_gpu);
    Py_XDECREF(((Program *)self)->other_results);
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
    Py_XINCREF(program->dtype);
    Py_XINCREF(program->fallback);
    Py_XINCREF(program->stages);
    Py_XINCREF(program->on_gpu);
    Py_XINCREF(program->other_results);
    return program;
}

/* A handler's own arithmetic is no part of the call. */
int run_signal_handlers(void) {
    int flags = raised_flags(), status = PyErr_CheckSignals();
    set_raised_flags(flags);
    return status;
}

/* Only Python's main thread runs handlers, and its state is the oldest, so the last in the list. Another
 * thread must not even ask: once Python is exiting, taking the GIL ends that thread, and the workers would
 * go on reading the job from its stack. */
static bool handles_signals(PyThreadState *state) { return !PyThreadState_Next(state); }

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
    int64_t start = start_clock(program, program);
    bool polls = !program->is_tiny && !must_finish && handles_signals(PyThreadState_Get());
    PyThreadState *state = program->is_tiny ? NULL : PyEval_SaveThread();
    Job job = {frame,
               steps,
               program->step_count,
               program->closing_steps,
               program->threads,
               program->rounds,
               private,
               program->private_bytes,
               polls ? signal_raised : NULL,
               &state,
               team};
    Outcome outcome = run_job(&job);
    if (state) PyEval_RestoreThread(state);
    stop_clock(program, start);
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
        status = run_steps(program, &frame, private, call->is_from_numpy && call->overwritten);
    if (size) return_scratch(scratch);
    return status;
}

/* Returns `out`, or else a new result of the same library as the `first` input. */
PyObject *run_call(const Program *program, const Call *call, PyObject *first, PyObject *out) {
    PyObject *result = out ? Py_NewRef(out) : new_result_like(program, first);
    int (*run)(const Program *, const Call *, char *) = program->stages ? run_chain : run_program;
    if (result && run(program, call, PyArray_BYTES((PyArrayObject *)result)) < 0) Py_CLEAR(result);
    bool is_scalar = result && !out && program->ndim == 0 && !program->keeps_array;
    return is_scalar ? PyArray_Return((PyArrayObject *)result) : result;
}
