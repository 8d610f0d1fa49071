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

/* Another library's threads, which a job may borrow. */
typedef struct {
    enum { OPENMP_TEAM, OPENBLAS_TEAM } kind;
    uintptr_t entry;  /* GOMP_parallel, or gotoblas_pthread */
    uintptr_t detail; /* omp_get_thread_num, or the int that holds OpenBLAS's limit on threads */
    int size;         /* with the caller */
    int64_t watched;  /* the id of a thread that takes part in all the team's work */
    int64_t spin;     /* nanoseconds after which an idle team has gone to sleep */
    int64_t last_used, last_borrowed, next_look; /* times; "used" is by its own library */
} Team;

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
    Team *team; /* to help in place of our workers; may be NULL */
} Job;

typedef enum { JOB_DONE, JOB_INTERRUPTED, JOB_FORKED } Outcome;

enum { MAX_THREADS = 1024 };
int init_pool(void);
Outcome run_job(const Job *job); /* the caller ends with every thread's flags for floating-point errors */
bool lacks_workers(int threads);

/* ---- team.c ---- */

int team_size(const Team *team);
void call_roll(const Team *team, int64_t *thread_ids); /* fills in one for each seat */
bool recall_teams_before_forks(void);

#endif
