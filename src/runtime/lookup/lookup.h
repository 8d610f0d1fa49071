/* From a call to its program: keys, the cache, and the settings that say which cache. */
#ifndef GEMMSMITH_LOOKUP_H
#define GEMMSMITH_LOOKUP_H

#include "../program/program.h"

/* ---- key.c ---- */

enum { KEY_WORDS = 4 + SLOTS * (2 + 2 * NPY_MAXDIMS) }; /* enough for any Function */
typedef struct {
    size_t length;
    uint64_t words[KEY_WORDS];
} Key;

/* A key is too large for a small stack, so both write the same one. It lasts until Python next runs. */
const Key *exact_key(const Call *call);
const Key *bucket_key(const Call *call, const Bucket *bucket);

/* ---- cache.c: programs by key, least recently used out first. ---- */

typedef struct Entry Entry;
typedef struct {
    Entry **chains;
    Entry *newest, *oldest;
    size_t chain_count, size, limit;
} Table;

typedef struct {
    PyObject_HEAD
    Table exact, templates;
    uint64_t hits, misses;
} Cache;

extern PyTypeObject CacheType;
Program *table_find(Table *table, const Key *key);
int table_store(Table *table, const Key *key, Program *program);

/* ---- settings.c: the context and options in force. ---- */

struct Settings {
    PyObject_HEAD
    Cache *cache;
    PyObject *planner; /* a plan's own, which is asked about every shape; None for the usual one */
    Options options;
};

/* A gs.Plan, which has settings of its own. */
typedef struct {
    PyObject_HEAD
    Arguments defaults; /* owned; without operands */
    Settings *settings;
    int is_for_gpu;
} Plan;

/* Python's functions, for what the runtime cannot do alone. */
typedef struct {
    PyObject *default_settings;
    PyObject *planner, *numpy_planner;                   /* as in _api/recall.py */
    PyObject *foreign, *overlapping;                     /* for a Function's arguments */
    PyObject *foreign_operation, *overlapping_operation; /* (spec, inputs, out, settings) -> result */
} Callbacks;

extern PyTypeObject SettingsType;
extern Callbacks callbacks;
extern PyObject *settings_variable;
extern int thread_limit;
Settings *current_settings(void);

/* A plan keeps the options that it was made under, but for the threads. Those of another device
 * are left out, so that they split no key. */
static inline void set_options(Call *call, const Settings *own, const Settings *current) {
    Options x = own->options;
    int threads = Py_MIN(current->options.threads, thread_limit);
    call->options = call->gpu_library ? (Options){.tf32 = x.tf32} : (Options){threads, x.kernel, x.is_normwise, 0};
}

/* ---- find.c ---- */

Program *find_program(Call *call, Settings *own);
/* In nanoseconds, for NumPy's calls: the total of all threads, and a clock that stops while this one plans. */
extern int64_t planning_time;
int64_t time_without_planning(void);
PyObject *describe_in_force(Call *call);

#endif
