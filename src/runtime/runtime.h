/* What the runtime's files share. The runtime finds a program and runs it; Python decides what a
 * program is, and generated code does the arithmetic. */
#ifndef GEMMSMITH_RUNTIME_H
#define GEMMSMITH_RUNTIME_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL gemmsmith_array_api
#ifndef GEMMSMITH_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "abi.h"
#include "os.h"
#include "pool.h"

enum { OUT_IS_A = 1 << A, OUT_IS_B = 1 << B };

/* ---- arguments.c: Python arguments, borrowed. NULL stands for None. ---- */

typedef struct {
    Function function;
    PyObject *operands[SLOTS];
    PyObject *alpha, *beta, *activation, *dtype;
    PyObject *axes, *order, *casting; /* only Python reads these */
} Arguments;

int init_arguments(void);
int parse_arguments(Arguments *into, PyObject *const *args, Py_ssize_t count, PyObject *names);
PyObject *arguments_as_tuple(const Arguments *arguments);
int arguments_from_tuple(Arguments *into, PyObject *tuple);

/* ---- call.c: one call, reduced to numbers. ---- */

typedef struct {
    PyArray_Descr *dtype; /* NULL when the operand is absent */
    char *data;
    const npy_intp *shape, *strides;
    int ndim, flags;
} Operand;

typedef struct {
    Function function;
    Operand operands[SLOTS];
    Scalar alpha, beta;
    int alpha_kind, beta_kind, activation, aliases, threads, kernel;
    PyArray_Descr *dtype; /* owned; may be NULL */
} Call;

typedef struct {
    PyObject_HEAD
    PyObject *array;
    int flags;
    char *scales; /* of a quantised matrix, which keeps them alive */
} Wrapper;

extern PyTypeObject WrapperType;
enum { CALL_FAILED = -1, CALL_FOREIGN = 0, CALL_READY = 1 };
bool needs_python(const Arguments *arguments);
int read_call(Call *call, const Arguments *arguments);
void read_pair(Call *call, Function function, PyArrayObject *a, PyArrayObject *b);
int aliases_of(const Operand *operands);
bool read_operand(Operand *operand, PyObject *object, int slot, Function function);
int flags_of(PyObject *operand);
PyObject *describe_operand(const Operand *operand);
PyObject *describe_call(const Call *call);

/* ---- overlap.c ---- */

bool spans_meet(const Operand *x, const Operand *y);
bool may_overlap(const Operand *x, const Operand *y);
int overlapping_inputs(const Call *call);

/* ---- key.c ---- */

enum { KEY_WORDS = 2 + SLOTS * (1 + 2 * NPY_MAXDIMS) + 2 + SLOTS }; /* the last for a GPU */
typedef struct {
    size_t length;
    uint64_t words[KEY_WORDS];
} Key;

void exact_key(Key *key, const Call *call);
bool contraction_key(Key *key, int64_t spec, const Operand *operands, Py_ssize_t count, int threads, int kernel);
bool same_inputs(const Key *key, const uint64_t *other);
void class_key(Key *key, const Call *call, const Geometry *geometry, SizeClass size_class);

/* ---- geometry.c: the sizes and strides of a call on matrices, or on one stack of them. ---- */

bool read_geometry(Geometry *geometry, const Call *call);
int laid_out_like_out(const Geometry *geometry);

/* ---- size_class.c ---- */

int64_t volume_of(const Geometry *geometry);
SizeClass size_class_of(Geometry *geometry, const Call *call);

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
    int in_place; /* inputs that `out` may be */
    bool is_tiny;       /* keeps the GIL */
    bool is_one_call;   /* one tiny kernel call into an array, with no scratch, never planned again */
    bool serves_class;  /* one kernel call that takes every size and stride at run time */
    bool is_borrowed;   /* its class's program, until it earns a plan that could use threads */
    bool is_transposed; /* the steps compute the transpose of the problem */
    bool is_permuted;   /* a fresh result is not row-major */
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
PyObject *new_result(const Program *program);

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

/* ---- cache.c: programs by key, least recently used out first. ---- */

typedef struct Entry Entry;
typedef struct {
    Entry **buckets;
    Entry *newest, *oldest;
    size_t bucket_count, size, limit;
} Table;

typedef struct {
    PyObject_HEAD
    Table exact, classes;
    uint64_t hits, misses;
} Cache;

extern PyTypeObject CacheType;
Program *table_find(Table *table, const Key *key);
int table_store(Table *table, const Key *key, Program *program);

/* ---- settings.c: the context and options in force. ---- */

typedef struct {
    PyObject_HEAD
    Cache *cache;
    PyObject *planner; /* (call, is_hot) -> Program; None for the usual one */
    int threads, kernel;
} Settings;

extern PyTypeObject SettingsType;
extern PyObject *settings_variable;
extern int thread_limit;
Settings *current_settings(void);
int threads_in_force(const Settings *settings);

/* ---- dispatch.c and plan.c ---- */

typedef struct {
    PyObject_HEAD
    Arguments defaults; /* owned; without operands */
    Settings *settings;
    uint64_t *inputs; /* the planned key; NULL if Python handles every call */
} Plan;

typedef struct {
    PyObject *default_settings, *planner, *foreign, *overlapping;
} Hooks;

extern PyTypeObject PlanType;
extern Hooks hooks;
Program *find_program(Call *call, const Key *key, Settings *settings);
PyObject *dispatch_pair(Function function, PyObject *a, PyObject *b);
PyObject *dispatch(const Arguments *arguments, Plan *plan);
PyObject *enter(const Arguments *arguments, Plan *plan);

/* ---- conversion.c: operands that are not arrays yet. ---- */

int init_conversion(void);
bool is_plain_subclass(PyObject *x);
bool is_array_like(PyObject *x);
PyObject *as_array(PyObject *x);
PyObject *dispatch_converted(const Arguments *arguments, Plan *plan);

/* ---- device_call.c: calls on a GPU. ---- */

PyObject *dispatch_on_device(const Arguments *arguments, Plan *plan);
PyObject *serve_devices(PyObject *module, PyObject *args);
PyObject *run_on_device(PyObject *module, PyObject *args);

/* ---- tensor_call.c: calls on PyTorch's CPU tensors. ---- */

PyObject *dispatch_on_tensors(const Arguments *arguments);
PyObject *serve_tensors(PyObject *module, PyObject *args);
PyObject *array_in_storage(PyObject *module, PyObject *args);
PyObject *new_result_like(const Program *program, PyObject *operand);

/* ---- gs.accelerate. The rest of it is in accelerate.h. ---- */

Program *plan_cheaply(const Call *call, SizeClass size_class, const Geometry *geometry, Cache *cache, bool is_new);
PyObject *set_policy(PyObject *module, PyObject *args);
PyObject *open_way(PyObject *module, PyObject *args);
PyObject *take_over_numpy(PyObject *module, PyObject *nothing);
PyObject *give_back_numpy(PyObject *module, PyObject *nothing);
PyObject *swap_recorder(PyObject *module, PyObject *recorder);
PyObject *contract_watched(PyObject *module, PyObject *args);

/* ---- threads.c ---- */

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

/* ---- scratch.c ---- */

typedef struct {
    char *start;
    size_t size;
} Scratch;

int take_scratch(Scratch *scratch, size_t size);
void return_scratch(Scratch scratch);

#endif
