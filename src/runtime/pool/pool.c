/* The caller's side of a job: it gathers helpers, works beside them, and watches for signals. */
#include "pool.h"

#define POLL_NANOSECONDS 100000000

static atomic_bool is_taken;
static unsigned forks;

bool lacks_workers(int threads) { return worker_count() < threads - 1; }

/* Our workers take the seats that a borrowed team cannot fill, and all of them once it has left. */
static void gather_helpers(Run *run) {
    const Job *job = run->job;
    fegetenv(&run->rounding);
    if (job->team) {
        int size = team_size(job->team), seats = size < job->threads ? size : job->threads;
        invite_workers(run, seats);
        run_on_team(run, job->team, seats);
        if (!has_tasks_left(run)) return;
    }
    invite_workers(run, 1);
}

Outcome run_job(const Job *job) {
    Run run;
    start_run(&run, job);

    /* A caller that finds the pool taken works alone: the cores are busy anyway. */
    bool has_pool = job->threads > 1 && !atomic_exchange(&is_taken, true);
    int64_t polled = job->threads > 1 ? os_nanoseconds() : 0;
    if (has_pool) gather_helpers(&run);

    unsigned forks_before = forks;
    while (run_next_task(&run, job->scratch)) {
        if (!job->interrupted || !has_tasks_left(&run)) continue;
        int64_t now = os_nanoseconds();
        if (polled == 0) polled = now;
        if (now - polled < POLL_NANOSECONDS) continue;
        if (job->interrupted(job->argument)) atomic_store(&run.cancelled, true);
        /* A signal handler forked, and this is the child: the workers' tasks went with them. */
        if (has_pool && forks != forks_before) return JOB_FORKED;
        polled = os_nanoseconds();
    }
    if (has_pool) {
        dismiss_workers();
        set_raised_flags(raised_flags() | atomic_load(&run.helpers_flags));
        atomic_store(&is_taken, false);
    }
    return atomic_load(&run.cancelled) ? JOB_INTERRUPTED : JOB_DONE;
}

static void reset_in_child(void) {
    forget_workers();
    atomic_store(&is_taken, false);
    forks++;
}

int init_pool(void) { return os_on_fork(NULL, NULL, reset_in_child) ? 0 : -1; }
