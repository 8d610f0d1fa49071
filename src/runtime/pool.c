/* Threads draw tickets from one counter, so nobody waits for a worker that has not started. */
#define _GNU_SOURCE
#include "pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

/* Waking a sleeper takes 50 us or more, so workers stay up across the gaps in a loop of calls. */
#define SPIN_NANOSECONDS 200000
#define POLL_NANOSECONDS 100000000
#define SPINS_BEFORE_YIELD 256
#define OWN_LINE _Alignas(128)

typedef struct {
    const Job *job;
    int64_t per_round, looped, total;
    fenv_t rounding;
    OWN_LINE atomic_int_fast64_t next;
    OWN_LINE atomic_int_fast64_t done;
    atomic_bool cancelled;
} Run;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_flag busy;
    atomic_int workers;
    unsigned forks;
    Run *run;
    OWN_LINE atomic_int seats; /* workers still wanted */
    OWN_LINE atomic_int left;  /* workers that took a seat and have finished */
    atomic_int sleepers;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER,
          .busy = ATOMIC_FLAG_INIT};

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Yields after a while: the thread we wait for may need this core. */
static void relax(unsigned *spins) {
    if (++*spins > SPINS_BEFORE_YIELD) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* Runs one task. False once none is left. */
static bool run_next_task(Run *run, int seat) {
    const Job *job = run->job;
    int64_t ticket = atomic_fetch_add_explicit(&run->next, 1, memory_order_relaxed);
    if (ticket >= run->total) return false;

    const Step *step = job->steps;
    int64_t round = 0, index = ticket;
    if (ticket >= run->looped) {
        step += job->step_count - job->closing_steps;
        index -= run->looped;
    } else if (ticket >= run->per_round) {
        round = ticket / run->per_round;
        index %= run->per_round;
    }
    for (; index >= step->count; step++) index -= step->count;

    for (unsigned spins = 0;; relax(&spins)) {
        if (atomic_load_explicit(&run->cancelled, memory_order_relaxed)) return false;
        if (atomic_load_explicit(&run->done, memory_order_acquire) >= ticket - index) break;
    }
    step->task(job->frame, step->params, job->scratch + seat * job->scratch_per_thread, round, index);
    atomic_fetch_add_explicit(&run->done, 1, memory_order_release);
    return true;
}

static int try_seat(void) {
    int seat = atomic_load(&pool.seats);
    while (seat > 0 && !atomic_compare_exchange_weak(&pool.seats, &seat, seat - 1)) {}
    return seat;
}

static int wait_for_seat(void) {
    for (;;) {
        int64_t give_up = nanoseconds() + SPIN_NANOSECONDS;
        for (unsigned spins = 0; spins < SPINS_BEFORE_YIELD || nanoseconds() < give_up; relax(&spins)) {
            int seat = try_seat();
            if (seat > 0) return seat;
        }
        pthread_mutex_lock(&pool.lock);
        atomic_fetch_add(&pool.sleepers, 1);
        if (atomic_load(&pool.seats) == 0) pthread_cond_wait(&pool.wake, &pool.lock);
        atomic_fetch_sub(&pool.sleepers, 1);
        pthread_mutex_unlock(&pool.lock);
    }
}

static void *work(void *nothing) {
    for (;;) {
        int seat = wait_for_seat();
        Run *run = pool.run;
        fesetenv(&run->rounding);
        while (run_next_task(run, seat)) {}
        atomic_fetch_add_explicit(&pool.left, 1, memory_order_release);
    }
    return nothing;
}

#ifdef __linux__
static cpu_set_t worker_cpus;
void forget_worker_cpus(void) { CPU_ZERO(&worker_cpus); }
void allow_worker_cpu(long cpu) { CPU_SET(cpu, &worker_cpus); }
static void place(pthread_t worker) {
    if (CPU_COUNT(&worker_cpus)) pthread_setaffinity_np(worker, sizeof worker_cpus, &worker_cpus);
}
#else
void forget_worker_cpus(void) {}
void allow_worker_cpu(long cpu) { (void)cpu; }
static void place(pthread_t worker) { (void)worker; }
#endif

bool lacks_workers(int threads) { return pool.workers < threads - 1; }

/* Workers block signals, which belong to the interpreter. Failing to start one is no error. */
static void start_workers(int wanted) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; pool.workers < wanted; pool.workers++) {
        if (pthread_create(&thread, NULL, work, NULL) != 0) break;
        place(thread);
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void invite(Run *run, int seats) {
    if (pool.workers < seats) start_workers(seats);
    fegetenv(&run->rounding);
    pool.run = run;
    atomic_store_explicit(&pool.left, 0, memory_order_relaxed);
    atomic_store(&pool.seats, seats);
    int awake = pool.workers - atomic_load(&pool.sleepers);
    if (awake >= seats) return;
    pthread_mutex_lock(&pool.lock);
    for (; awake < seats; awake++) pthread_cond_signal(&pool.wake);
    pthread_mutex_unlock(&pool.lock);
}

static void dismiss(int seats) {
    int taken = seats - atomic_exchange(&pool.seats, 0);
    for (unsigned spins = 0; atomic_load_explicit(&pool.left, memory_order_acquire) < taken;)
        relax(&spins);
    atomic_flag_clear(&pool.busy);
}

Outcome run_job(const Job *job) {
    Run run = {.job = job};
    int looping_steps = job->step_count - job->closing_steps;
    for (int i = 0; i < job->step_count; i++)
        *(i < looping_steps ? &run.per_round : &run.total) += job->steps[i].count;
    run.looped = run.per_round * job->rounds;
    run.total += run.looped;

    /* A caller that finds the pool taken works alone: the cores are busy anyway. */
    int seats = job->threads > 1 && !atomic_flag_test_and_set(&pool.busy) ? job->threads - 1 : 0;
    if (seats) invite(&run, seats);

    unsigned forks = pool.forks;
    int64_t polled = 0;
    while (run_next_task(&run, 0)) {
        if (!job->interrupted || atomic_load(&run.next) >= run.total) continue;
        int64_t now = nanoseconds();
        if (polled == 0) polled = now;
        if (now - polled < POLL_NANOSECONDS) continue;
        if (job->interrupted(job->argument)) atomic_store(&run.cancelled, true);
        /* A signal handler forked, and this is the child: the workers' tasks went with them. */
        if (seats && pool.forks != forks) return JOB_FORKED;
        polled = nanoseconds();
    }
    if (seats) dismiss(seats);
    return atomic_load(&run.cancelled) ? JOB_INTERRUPTED : JOB_DONE;
}

static void forget_workers(void) {
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
    atomic_flag_clear(&pool.busy);
    atomic_store(&pool.seats, 0);
    atomic_store(&pool.sleepers, 0);
    pool.workers = 0;
    pool.forks++;
}

int init_pool(void) { return pthread_atfork(NULL, NULL, forget_workers); }
