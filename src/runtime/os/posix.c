/* os.h on Linux and macOS. */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "os.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) == 0 ? (int64_t)now.tv_sec * 1000000000 + now.tv_nsec : 0;
}

int64_t os_nanoseconds(void) { return read_clock(CLOCK_MONOTONIC); }

char *os_map(size_t size) {
    size_t slack = size % HUGE_PAGE ? 0 : HUGE_PAGE; /* room to find an aligned start */
    char *base = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (base == MAP_FAILED) return NULL;
    if (!slack) return base;
    size_t skipped = -(uintptr_t)base % HUGE_PAGE;
    if (skipped) munmap(base, skipped);
    munmap(base + skipped + size, slack - skipped);
#ifdef MADV_HUGEPAGE
    madvise(base + skipped, size, MADV_HUGEPAGE);
#endif
    return base + skipped;
}

void os_unmap(char *start, size_t size) { munmap(start, size); }

bool os_make_executable(char *start, size_t size) {
    __builtin___clear_cache(start, start + size);
    return mprotect(start, size, PROT_READ | PROT_EXEC) == 0;
}

struct Thread {
    pthread_t handle;
    ThreadMain run;
    void *argument;
};

static void *enter_thread(void *argument) {
    Thread *thread = argument;
    thread->run(thread->argument);
    return NULL;
}

Thread *os_start_thread(ThreadMain run, void *argument, size_t stack_size) {
    Thread *thread = malloc(sizeof *thread);
    if (!thread) return NULL;
    *thread = (Thread){.run = run, .argument = argument};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    int failure = pthread_create(&thread->handle, stack_size ? &attributes : NULL, enter_thread, thread);
    pthread_attr_destroy(&attributes);
    if (!failure) return thread;
    free(thread);
    return NULL;
}

void os_join_thread(Thread *thread) {
    pthread_join(thread->handle, NULL);
    free(thread);
}

#ifdef __linux__
#include <sys/prctl.h>
#include <sys/syscall.h>

static cpu_set_t worker_cpus;
void os_forget_worker_cpus(void) { CPU_ZERO(&worker_cpus); }
void os_allow_worker_cpu(int cpu) { CPU_SET(cpu, &worker_cpus); }
static void place(pthread_t worker) {
    if (CPU_COUNT(&worker_cpus)) pthread_setaffinity_np(worker, sizeof worker_cpus, &worker_cpus);
}

/* teams.py knows a worker by its name. Inherited, it is there from the start; and naming another
 * thread takes more stack than a small one has. */
static Thread *start_named(ThreadMain run, void *argument) {
    char own_name[16] = "";
    prctl(PR_GET_NAME, own_name);
    prctl(PR_SET_NAME, "gemmsmith-pool");
    Thread *thread = os_start_thread(run, argument, 0);
    prctl(PR_SET_NAME, own_name);
    return thread;
}

int64_t os_thread_id(void) { return syscall(SYS_gettid); }
bool os_is_main_thread(void) { return os_thread_id() == getpid(); }

/* The clock that pthread_getcpuclockid would give, had we the thread's handle. */
int64_t os_cpu_nanoseconds(int64_t thread_id) {
    enum { OF_ONE_THREAD = 4, AS_SCHEDULED = 2 };
    return read_clock((clockid_t)(~(unsigned)thread_id << 3 | OF_ONE_THREAD | AS_SCHEDULED));
}
#else
int64_t os_thread_id(void) { return 0; }
int64_t os_cpu_nanoseconds(int64_t thread_id) { return (void)thread_id, 0; }
bool os_is_main_thread(void) { return false; }
void os_forget_worker_cpus(void) {}
void os_allow_worker_cpu(int cpu) { (void)cpu; }
static void place(pthread_t worker) { (void)worker; }
static Thread *start_named(ThreadMain run, void *argument) { return os_start_thread(run, argument, 0); }
#endif

bool os_start_worker(ThreadMain run, void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    Thread *thread = start_named(run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!thread) return false;
    place(thread->handle);
    pthread_detach(thread->handle);
    return true;
}

void os_yield(void) { sched_yield(); }

size_t os_stack_size(void) {
#ifdef __APPLE__
    return pthread_get_stacksize_np(pthread_self());
#else
    size_t size = SIZE_MAX; /* only the main thread's can be unknown */
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstacksize(&attributes, &size);
        pthread_attr_destroy(&attributes);
    }
    return size;
#endif
}

bool os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return pthread_atfork(before, in_parent, in_child) == 0;
}

/* macOS has no unnamed sem_t. */
struct Semaphore {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    int count;
};

Semaphore *os_new_semaphore(void) {
    Semaphore *semaphore = malloc(sizeof *semaphore);
    if (semaphore) *semaphore = (Semaphore){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    return semaphore;
}

void os_post(Semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    semaphore->count++;
    pthread_mutex_unlock(&semaphore->lock);
    pthread_cond_signal(&semaphore->posted);
}

void os_wait(Semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->lock);
    while (semaphore->count == 0) pthread_cond_wait(&semaphore->posted, &semaphore->lock);
    semaphore->count--;
    pthread_mutex_unlock(&semaphore->lock);
}

#endif
