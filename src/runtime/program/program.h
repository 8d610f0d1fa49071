/* Programs, and all that running one takes: its result, its scratch memory and its threads. */
#ifndef GEMMSMITH_PROGRAM_H
#define GEMMSMITH_PROGRAM_H

/* Python.h must come before any standard header. */
#include "../shapes/shapes.h"

#include "../pool/pool.h"

/* ---- program.c: a planned call, ready to run. ---- */

enum { MAX_STEPS = 5 };
typedef struct {
    Task task;
    int64_t count;
    Py_ssize_t params; /* index into the program's words */
} ProgramStep;

typedef struct {
    PyObject_VAR_HEAD
    PyObject *fallback;      /* if set, called in place of the steps */
    PyObject *stages;        /* a tuple of programs, in place of the steps; or NULL */
    PyObject *other_results; /* a tuple of programs, which only describe their results; or NULL */
    PyObject *on_gpu;        /* _cuda's own program, in place of all else; or NULL */
    PyArray_Descr *dtype;
    int ndim, step_count, closing_steps, threads, in_place;
    int is_tiny, is_transposed, is_permuted, is_template, is_view, keeps_array;
    bool is_one_call; /* one tiny kernel call into an array, with no scratch, never planned again */
    bool is_borrowed; /* its next plan is WARM, and not yet HOT */
    unsigned char sources[SLOTS];
    long long rounds, private_bytes, shared_bytes, calls_until_hot;
    long long period, periods; /* the calls that it first counted down from, and how many such runs it is into */
    long long nanoseconds;     /* that it has run for meanwhile; tiny programs are not timed */
    ProgramStep steps[MAX_STEPS];
    int64_t words[]; /* the result's shape and strides, then each step's parameters */
} Program;

extern PyTypeObject ProgramType;
Program *as_program(PyObject *answer);
Program *copy_program(const Program *model, Py_ssize_t words);
PyObject *run_call(const Program *program, const Call *call, PyObject *first, PyObject *out);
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

/* Times the steps of a program that awaits a better one. The GIL guards the total. */
static inline int64_t start_clock(const Program *program, const Program *steps) {
    return program->calls_until_hot && !steps->is_tiny ? os_nanoseconds() : 0;
}

static inline void stop_clock(const Program *program, int64_t start) {
    if (start) ((Program *)program)->nanoseconds += os_nanoseconds() - start;
}

/* Counts a call. True once the program has run for long enough to be planned again. */
static inline bool has_become_hot(Program *program) {
    return program->calls_until_hot != 0 && --program->calls_until_hot == 0;
}

/* ---- template.c and chain.c ---- */

Program *fill_template(const Program *template, const Bucket *bucket, const Call *call);
int run_chain(const Program *program, const Call *call, char *out);

/* ---- code.c ---- */

PyObject *map_code(PyObject *module, PyObject *bytes);
bool has_address_space(size_t size);
PyObject *require_address_space(PyObject *module, PyObject *megabytes);

/* ---- results.c ---- */

/* Both are NULL until Python has met a tensor. */
typedef struct {
    PyObject *storage_type;
    PyObject *new_tensor; /* (shape, strides or None, dtype) -> (tensor, address) */
} TensorMaker;

extern TensorMaker tensor_maker;
PyObject *new_result(const Program *program);
PyObject *new_result_like(const Program *program, PyObject *operand);
PyObject *view_of(const Program *program, PyArrayObject *array);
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
