/* The thread pool. It knows nothing of Python. */
#ifndef GEMMSMITH_POOL_H
#define GEMMSMITH_POOL_H

#include <stdbool.h>
#include <stdint.h>

typedef void (*Task)(const void *frame, const void *params, char *scratch, int64_t round,
                     int64_t index);

typedef struct {
    Task task;
    const void *params;
    int64_t count;
} Step;

/* Runs the leading steps `rounds` times, then the closing steps once. A step starts when the one
 * before it has finished; its tasks run in any order. */
typedef struct {
    const void *frame;
    const Step *steps;
    int step_count, closing_steps, threads;
    int64_t rounds;
    char *scratch; /* the caller's; each helper has its own */
    int64_t scratch_per_thread;
    bool (*interrupted)(void *argument); /* polled on the calling thread, now and then */
    void *argument;
} Job;

typedef enum { JOB_DONE, JOB_INTERRUPTED, JOB_FORKED } Outcome;

enum { MAX_THREADS = 1024 };
int init_pool(void);
Outcome run_job(const Job *job);
bool lacks_workers(int threads);

#endif
