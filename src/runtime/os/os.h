/* All that differs between compilers and operating systems. posix.c and windows.c implement
 * it, and no other file includes a system's headers.
 *
 * The rest of the runtime is standard C11, without what MSVC lacks: variable-length arrays, complex
 * numbers and arithmetic on void pointers. `long` has 32 bits on Windows, so sizes are int64_t. */
#ifndef GEMMSMITH_OS_H
#define GEMMSMITH_OS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* ---- The compiler ---- */

#ifdef _MSC_VER
#include <intrin.h>
#define NOINLINE __declspec(noinline)
#define FLATTEN
#define THREAD_LOCAL __declspec(thread)
#else
#define NOINLINE __attribute__((noinline))
#define FLATTEN __attribute__((flatten)) /* inlines all that the function calls */
#define THREAD_LOCAL _Thread_local
#endif

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default"), used))
#endif

/* Tells the core that this thread is waiting in a loop. */
static inline void pause_core(void) {
#if defined(_MSC_VER) && defined(_M_X64)
    _mm_pause();
#elif defined(_MSC_VER)
    __yield();
#elif defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

/* ---- This thread's flags for floating-point errors ---- */

#if defined(__x86_64__) || defined(_M_X64)
/* fenv.h would also ask the x87 unit, which no kernel uses, and a tiny call would feel that. */
#include <xmmintrin.h>
enum { INVALID_FLAG = _MM_EXCEPT_INVALID, OVERFLOW_FLAG = _MM_EXCEPT_OVERFLOW, UNDERFLOW_FLAG = _MM_EXCEPT_UNDERFLOW };
enum { DIVIDE_FLAG = _MM_EXCEPT_DIV_ZERO, ERROR_FLAGS = INVALID_FLAG | OVERFLOW_FLAG | UNDERFLOW_FLAG | DIVIDE_FLAG };
static inline int raised_flags(void) { return (int)(_mm_getcsr() & ERROR_FLAGS); }
static inline void write_flags(int flags) { _mm_setcsr((_mm_getcsr() & ~(unsigned)ERROR_FLAGS) | (unsigned)flags); }
#else
#include <fenv.h>
enum { INVALID_FLAG = FE_INVALID, OVERFLOW_FLAG = FE_OVERFLOW, UNDERFLOW_FLAG = FE_UNDERFLOW };
enum { DIVIDE_FLAG = FE_DIVBYZERO, ERROR_FLAGS = INVALID_FLAG | OVERFLOW_FLAG | UNDERFLOW_FLAG | DIVIDE_FLAG };
static inline int raised_flags(void) { return fetestexcept(ERROR_FLAGS); }
static inline void write_flags(int flags) { feclearexcept(ERROR_FLAGS), feraiseexcept(flags); }
#endif

/* Writing costs far more than reading. */
static inline void set_raised_flags(int flags) {
    if (raised_flags() != flags) write_flags(flags);
}

/* ---- Clocks ---- */

int64_t os_nanoseconds(void); /* monotonic */

/* ---- Memory ---- */

#define HUGE_PAGE ((size_t)2 << 20)
static inline size_t whole_huge_pages(size_t size) { return (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE; }

/* Zeroed pages, or NULL. A multiple of HUGE_PAGE gets huge pages, where the system gives them. */
char *os_map(size_t size);
void os_unmap(char *start, size_t size);
/* Makes mapped pages executable, and no longer writable. False if the system forbids it. */
bool os_make_executable(char *start, size_t size);

/* ---- Threads ---- */

typedef void (*ThreadMain)(void *argument);
typedef struct Thread Thread;

/* NULL on failure. A stack size of 0 is the system's default. */
Thread *os_start_thread(ThreadMain run, void *argument, size_t stack_size);
void os_join_thread(Thread *thread);

/* A thread that never ends and takes no signals. It inherits its starter's affinity, unless some
 * CPUs have been allowed. */
bool os_start_worker(ThreadMain run, void *argument);
void os_forget_worker_cpus(void);
void os_allow_worker_cpu(int cpu);

/* Only Linux lets us watch other libraries' threads. Elsewhere these give 0, 0 and false. */
int64_t os_thread_id(void);
int64_t os_cpu_nanoseconds(int64_t thread_id); /* 0 for a thread that has ended */
bool os_is_main_thread(void);

void os_yield(void);
size_t os_stack_size(void); /* of the calling thread; SIZE_MAX if unknown */

/* Any of the three may be NULL. Of those called before a fork, the last registered is first. */
bool os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

typedef struct Semaphore Semaphore;

Semaphore *os_new_semaphore(void); /* NULL on failure; never freed */
void os_post(Semaphore *semaphore);
void os_wait(Semaphore *semaphore);

#endif
