/* From a call to its program: keys, the cache, and the settings that say which cache. */
#ifndef GEMMSMITH_LOOKUP_H
#define GEMMSMITH_LOOKUP_H

#include "../program/program.h"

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
int64_t number_of_spec(PyObject *spec);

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

struct Settings {
    PyObject_HEAD
    Cache *cache;
    PyObject *planner; /* (call, is_hot) -> Program; None for the usual one */
    int threads, kernel;
};

/* A gs.Plan, which has settings of its own. */
typedef struct {
    PyObject_HEAD
    Arguments defaults; /* owned; without operands */
    Settings *settings;
    uint64_t *inputs; /* the planned key; NULL if Python handles every call */
} Plan;

/* Python's functions, for what the runtime cannot do alone. */
typedef struct {
    PyObject *default_settings, *planner, *foreign, *overlapping;
} Callbacks;

extern PyTypeObject SettingsType;
extern Callbacks callbacks;
extern PyObject *settings_variable;
extern int thread_limit;
Settings *current_settings(void);
int threads_in_force(const Settings *settings);

/* ---- bands.c, for the calls that gs.accelerate takes. ---- */

/* Python's part. _accelerate/policy.py explains the bounds. */
typedef struct {
    PyObject *planner;        /* (call, is_hot[, band]) -> Program; one with a fallback declines */
    PyObject *contractor;     /* (way, arguments, out) -> a long contraction's errors; None if not run */
    PyObject *heeded_errors;  /* () -> those that np.errstate does not ignore */
    PyObject *product_errors; /* (errors, a, b, result, terms) -> those that are real */
    PyObject *matmul_errors;  /* (errors, a, b, result) -> the same, for np.matmul's operands */
    PyObject *sum_errors;     /* (errors, result) -> those that are real */
    Program *declined;
    long long blas_side, min_loop_volume, banded_volume, conflicting_stride, line_bytes;
    long long min_sum, planned_sum, min_lines, planned_pair, planned_einsum, max_copied_bytes;
} Policy;

extern Policy policy;
Program *plan_cheaply(const Call *call, SizeClass size_class, const Geometry *geometry, Cache *cache, bool is_new);
PyObject *describe_band(const Call *call);

/* ---- find.c ---- */

Program *find_program(Call *call, const Key *key, Settings *settings);

#endif
