/* The one way from a call to its program, for every operation and device. */
#include "lookup.h"

int64_t planning_time;
static THREAD_LOCAL int64_t threads_planning_time;

int64_t time_without_planning(void) { return os_nanoseconds() - threads_planning_time; }

/* `old` is the program that the call has been running on, if it has. It may be told to go on for a while. */
static Program *ask_planner(const Call *call, const Bucket *bucket, bool shares, const Settings *settings, Heat heat,
                            Program *old) {
    if (settings->planner != Py_None)
        return as_program(PyObject_CallFunction(settings->planner, "Ni", describe_call(call, bucket), heat));
    const Key *key = shares ? bucket_key(call, bucket) : NULL;
    PyObject *shared = key ? PyBytes_FromStringAndSize((const char *)key->words, key->length * sizeof *key->words)
                           : Py_NewRef(Py_None);
    bool may_wait = old && !old->fallback;
    PyObject *answer = PyObject_CallFunction(call->is_from_numpy ? callbacks.numpy_planner : callbacks.planner,
                                             "NiN(LL)", describe_call(call, bucket), heat, shared,
                                             may_wait ? old->periods : 0, may_wait ? old->nanoseconds : 0);
    if (!answer || !may_wait || !PyLong_CheckExact(answer)) return as_program(answer);
    long long more = PyLong_AsLongLong(answer);
    Py_DECREF(answer);
    old->periods += more, old->calls_until_hot = more * old->period;
    return (Program *)Py_NewRef(old);
}

static Program *declined_for(int64_t calls) {
    return copy_program(&(Program){.fallback = Py_None, .is_borrowed = true, .calls_until_hot = calls}, 0);
}

/* The planner may answer with a plan for this call, or with a template for its whole bucket. */
static Program *plan_in_bucket(const Call *call, const Bucket *bucket, const Settings *settings, Table *templates,
                               Program *old) {
    Heat heat = !old ? NEW : old->is_borrowed ? WARM : HOT;
    bool shares = heat == NEW && bucket->grain && settings->planner == Py_None;
    Program *answer = shares ? (Program *)Py_XNewRef(table_find(templates, bucket_key(call, bucket))) : NULL;
    if (!answer) {
        if (heat == NEW && !bucket->grain && call->calls_to_wait) return declined_for(call->calls_to_wait);
        answer = ask_planner(call, bucket, shares, settings, heat, old);
        if (!answer || answer == old || !answer->is_template) return answer;
        if (shares && table_store(templates, bucket_key(call, bucket), answer) < 0) Py_CLEAR(answer);
    }
    Program *program = answer ? fill_template(answer, bucket, call) : NULL;
    if (program && !shares) program->calls_until_hot = 0; /* the planner has nothing better */
    Py_XDECREF(answer);
    return program;
}

/* `old` has run for long enough to be planned again; or it is NULL. */
NOINLINE static Program *plan_and_store(const Call *call, const Key *shared_key, const Settings *settings,
                                        Program *old) {
    Key *key = shared_key ? PyMem_Malloc(sizeof *key) : NULL; /* planning lets other calls in */
    if (shared_key && !key) return (Program *)PyErr_NoMemory();
    if (key) memcpy(key, shared_key, offsetof(Key, words) + shared_key->length * sizeof *key->words);
    Cache *cache = (Cache *)Py_NewRef(settings->cache);
    Py_XINCREF(old);

    Bucket *bucket = new_bucket(call);
    int64_t start = os_nanoseconds();
    Program *program = bucket ? plan_in_bucket(call, bucket, settings, &cache->templates, old) : NULL;
    int64_t spent = call->is_from_numpy ? os_nanoseconds() - start : 0;
    planning_time += spent, threads_planning_time += spent;
    if (program && program != old) program->period = program->calls_until_hot, program->periods = 1;
    /* A shape that has begun on our kernels must not end with NumPy's, whose bits differ. */
    if (program && program->fallback && old && !old->fallback) Py_SETREF(program, (Program *)Py_NewRef(old));
    if (program && key && table_store(&cache->exact, key, program) < 0) Py_CLEAR(program);

    Py_XDECREF(old);
    Py_DECREF(cache);
    PyMem_Free(bucket);
    PyMem_Free(key);
    return program;
}

/* `own` is a plan's settings, or NULL. Returns a new reference, so a running program outlives its eviction. */
Program *find_program(Call *call, Settings *own) {
    Settings *current = current_settings();
    if (!current) return NULL;
    Settings *settings = own ? own : current;
    set_options(call, settings, current);
    const Key *key = exact_key(call);
    Cache *cache = settings->cache;
    Program *program = key ? table_find(&cache->exact, key) : NULL;
    ++*(program ? &cache->hits : &cache->misses);
    if (program && !has_become_hot(program))
        Py_INCREF(program);
    else
        program = plan_and_store(call, key, settings, program);
    Py_DECREF(current);
    return program;
}

/* As a planner would get it, under the settings in force. */
PyObject *describe_in_force(Call *call) {
    Settings *current = current_settings();
    if (!current) return NULL;
    set_options(call, current, current);
    Py_DECREF(current);
    return describe_with_bucket(call);
}
