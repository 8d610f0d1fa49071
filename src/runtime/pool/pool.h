/* The thread pool. It knows nothing of Python. */
#ifndef GEMMSMITH_POOL_H
#define GEMMSMITH_POOL_H

#include <fenv.h>
#include <stdatomic.h>

#include "../os/os.h"

typedef void (*Task)(const void *frame, const void *params, char *scratch, int64_t round, int64_t index);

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

/* ---- run.c: one job in progress, for this folder alone. Threads draw its tasks as tickets from one
 * counter, so nobody waits for a thread that has not started, and any thread may leave between two
 * tasks. ---- */

#define OWN_LINE _Alignas(128)
enum { SPINS_BEFORE_YIELD = 256 };

typedef struct {
    const Job *job;
    int64_t per_round, looped, total; /* tasks */
    fenv_t rounding;                  /* the caller's */
    OWN_LINE _Atomic int64_t next;
    OWN_LINE _Atomic int64_t done;
    atomic_bool cancelled;
    atomic_int helpers_flags; /* of floating-point errors */
} Run;

void start_run(Run *run, const Job *job);
bool run_next_task(Run *run, char *scratch); /* false once none is left */
bool has_tasks_left(Run *run);

/* A helper calls it as it leaves. */
static inline void hand_in_flags(Run *run) {
    int flags = raised_flags();
    if (flags) atomic_fetch_or(&run->helpers_flags, flags);
}

/* One turn of a waiting loop. Yields after a while: the thread we wait for may need this core. */
static inline void relax(unsigned *spins) {
    if (++*spins > SPINS_BEFORE_YIELD)
        os_yield();
    else
        pause_core();
}

/* ---- workers.c: our own threads. The caller has seat 0, and each worker keeps one seat for life.
 * Only the caller that holds the pool may invite and dismiss. ---- */

int worker_count(void);
void invite_workers(Run *run, int first_seat);
void dismiss_workers(void);
void forget_workers(void);

/* Gives the seat scratch for this job. False if there is no memory, and then the seat stays empty. */
bool furnish_seat(int seat, const Job *job, char **scratch);

/* ---- team.c ---- */

/* Returns when the tasks have run out, or the stint has. The team takes the first seats. */
void run_on_team(Run *run, Team *team, int seats);

#endif
