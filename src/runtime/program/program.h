/* Programs, and all that running one takes: its result, its scratch memory and its threads. */
#ifndef GEMMSMITH_PROGRAM_H
#define GEMMSMITH_PROGRAM_H

/* Python.h must come before any standard header. */
#include "../shapes/shapes.h"

#include "../pool/pool.h"

/* ---- program.c: a planned call, ready to run. ---- */

enum { MAX_STEPS = 4 };
typedef struct {
    Task task;
    int64_t count;
    Py_ssize_t params; /* index into the program's words */
} ProgramStep;

typedef struct {
    PyObject_VAR_HEAD
    PyObject *fallback; /* if set, called in place of the steps */
    PyObject *chain;    /* a contraction's stages, in place of the steps; or NULL */
    PyArray_Descr *dtype;
    int ndim, step_count, closing_steps, threads;
    int in_place;                 /* inputs that `out` may be */
    bool is_tiny;                 /* keeps the GIL */
    bool is_one_call;             /* one tiny kernel call into an array, with no scratch, never planned again */
    bool serves_class;            /* one kernel call that takes every size and stride at run time */
    bool is_borrowed;             /* its class's program, until it earns a plan that could use threads */
    bool is_transposed;           /* the steps compute the transpose of the problem */
    bool is_permuted;             /* a fresh result is not row-major */
    unsigned char sources[SLOTS]; /* the argument behind each of the frame's pointers */
    int64_t rounds, private_bytes, shared_bytes;
    int64_t calls_until_hot; /* 0: never replanned */
    ProgramStep steps[MAX_STEPS];
    int64_t words[]; /* the result's shape and strides, then each step's parameters */
} Program;

extern PyTypeObject ProgramType;
Program *as_program(PyObject *answer);
Program *copy_program(const Program *model, Py_ssize_t words);
Geometry as_program_sees(const Program *program, const Geometry *geometry);
Program *fit_program(const Program *model, const Geometry *geometry, const Call *call);
int run_program(const Program *program, const Call *call, char *out);
int run_signal_handlers(void);

static inline bool is_one_tiny_task(const Program *program) {
    return program->is_tiny && program->step_count == 1 && program->steps[0].count == 1 && program->rounds == 1;
}

/* A shorter way than run_program, for one tiny task of two operands, with no scalars and no scratch. */
static inline void run_on_pair(const Program *program, char *a, char *b, char *out) {
    char *data[SLOTS] = {a, b};
    Frame frame; /* scalars of one are never read */
    for (int role = A; role <= C; role++) frame.addresses[role] = data[program->sources[role]];
    frame.addresses[OUT] = out;
    program->steps[0].task(&frame, program->words + program->steps[0].params, NULL, 0, 0);
}

/* Counts a call. True once the program has run for long enough to be planned again. */
static inline bool has_become_hot(Program *program) {
    return program->calls_until_hot != 0 && --program->calls_until_hot == 0;
}

/* ---- chain.c ---- */

extern PyTypeObject ChainType;

/* `bases` has room for every Base, and holds the operands' addresses. `out` may be NULL. */
PyObject *run_chain(const Program *program, char **bases, PyObject *first, PyObject *out);
/* Whether the result is the one operand, seen with the program's shape and strides. */
bool is_view(const Program *program);
PyObject *view_of(const Program *program, PyArrayObject *array);

/* ---- results.c ---- */

/* Both are NULL until Python has met a tensor. */
typedef struct {
    PyObject *storage_type;
    PyObject *new_tensor; /* (shape, strides or None, dtype) -> (tensor, address) */
} TensorMaker;

extern TensorMaker tensor_maker;
PyObject *new_result(const Program *program);
PyObject *new_result_like(const Program *program, PyObject *operand);
PyObject *array_owned_by(PyObject *owner, void *data, PyArray_Descr *dtype, int ndim, const npy_intp *shape,
                         const npy_intp *strides);

/* ---- scratch.c ---- */

typedef struct {
    char *start;
    size_t size;
} Scratch;

int take_scratch(Scratch *scratch, size_t size);
void return_scratch(Scratch scratch);

/* ---- python_threads.c ---- */

bool is_stack_small(void);
PyObject *has_small_stack(PyObject *module, PyObject *nothing);
PyObject *call_on_own_thread(PyObject *module, PyObject *function);
PyObject *attempt_on_own_thread(PyObject *module, PyObject *function);
PyObject *forget_errands(PyObject *module, PyObject *nothing);
PyObject *attempt(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *set_worker_placer(PyObject *module, PyObject *placer);
int place_new_workers(int threads);

/* ---- sharing.c ---- */

int choose_team(Team **chosen); /* sets it only if there is one */
PyObject *set_team_surveyor(PyObject *module, PyObject *surveyor);
PyObject *threads_of_team(PyObject *module, PyObject *team);
PyObject *guard_forks(PyObject *module, PyObject *nothing);
PyObject *count_borrowed_jobs(PyObject *module, PyObject *nothing);

#endif
