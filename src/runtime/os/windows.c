/* os.h on Windows 8 and later. */
#include "os.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <stdlib.h>
#include <windows.h>

int64_t os_nanoseconds(void) {
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    int64_t ticks = now.QuadPart, per_second = frequency.QuadPart;
    return ticks / per_second * 1000000000 + ticks % per_second * 1000000000 / per_second;
}

/* Huge pages need a privilege that few users have. */
char *os_map(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void os_unmap(char *start, size_t size) {
    (void)size;
    VirtualFree(start, 0, MEM_RELEASE);
}

bool os_make_executable(char *start, size_t size) {
    DWORD before;
    return VirtualProtect(start, size, PAGE_EXECUTE_READ, &before) &&
           FlushInstructionCache(GetCurrentProcess(), start, size);
}

struct Thread {
    HANDLE handle;
    ThreadMain run;
    void *argument;
};

static unsigned __stdcall enter_thread(void *argument) {
    Thread *thread = argument;
    thread->run(thread->argument);
    return 0;
}

Thread *os_start_thread(ThreadMain run, void *argument, size_t stack_size) {
    Thread *thread = malloc(sizeof *thread);
    if (!thread) return NULL;
    *thread = (Thread){.run = run, .argument = argument};
    thread->handle = (HANDLE)_beginthreadex(NULL, (unsigned)stack_size, enter_thread, thread,
                                            STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (thread->handle) return thread;
    free(thread);
    return NULL;
}

void os_join_thread(Thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    free(thread);
}

bool os_start_worker(ThreadMain run, void *argument) {
    Thread *thread = os_start_thread(run, argument, 0);
    if (thread) CloseHandle(thread->handle);
    return thread != NULL;
}

/* A new thread has the process's affinity here, whatever its starter is bound to. */
void os_forget_worker_cpus(void) {}
void os_allow_worker_cpu(int cpu) { (void)cpu; }

int64_t os_thread_id(void) { return 0; }
int64_t os_cpu_nanoseconds(int64_t thread_id) { return (void)thread_id, 0; }
bool os_is_main_thread(void) { return false; }

void os_yield(void) { SwitchToThread(); }

size_t os_stack_size(void) {
    ULONG_PTR low, high;
    GetCurrentThreadStackLimits(&low, &high);
    return high - low;
}

bool os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
    return true;
}

Semaphore *os_new_semaphore(void) { return CreateSemaphoreW(NULL, 0, MAXLONG, NULL); }
void os_post(Semaphore *semaphore) { ReleaseSemaphore(semaphore, 1, NULL); }
void os_wait(Semaphore *semaphore) { WaitForSingleObject(semaphore, INFINITE); }

#endif
