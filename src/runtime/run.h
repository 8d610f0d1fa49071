/* One job in progress. Threads draw its tasks as tickets from one counter, so nobody waits for a
 * thread that has not started, and any thread may leave between two tasks. */
#ifndef GEMMSMITH_RUN_H
#define GEMMSMITH_RUN_H

#include <fenv.h>
#include <stdatomic.h>

#include "os.h"
#include "pool.h"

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
