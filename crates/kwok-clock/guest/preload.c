// Preloaded into members. A program that reads the virtual clock and hands the kernel a deadline
// would oversleep by the whole offset, so these wrappers hand it the real one. In any other
// process they change nothing.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000
typedef const struct timespec *deadline_t;

// Null unless this process is a member.
static const volatile uint64_t *offset;

// The thread's latest timed wait.
static __thread __attribute__((tls_model("initial-exec"))) struct {
    struct timespec virtual, real;
    volatile sig_atomic_t skipped;
} waiting;

static struct timespec minus(struct timespec time, time_t seconds, long nanoseconds) {
    time.tv_sec -= seconds + (time.tv_nsec < nanoseconds);
    time.tv_nsec = (time.tv_nsec + SECOND - nanoseconds) % SECOND;
    // The past. Zero would disarm a timer descriptor.
    return time.tv_sec < 0 ? (struct timespec){0, 1} : time;
}

static struct timespec real_time(struct timespec virtual) {
    uint64_t skipped = *offset;
    return minus(virtual, (time_t)(skipped / SECOND), (long)(skipped % SECOND));
}

// glibc goes back to waiting with the pointer that it was given, and so finds the new deadline.
static void on_skip(int signal) {
    (void)signal;
    waiting.real = real_time(waiting.virtual);
    waiting.skipped = 1;
}

static int is_virtual(clockid_t clock) {
    return offset && clock >= 0 && clock != CLOCK_PROCESS_CPUTIME_ID && clock != CLOCK_THREAD_CPUTIME_ID;
}

static int is_valid(deadline_t time) {
    return time && time->tv_sec >= 0 && time->tv_nsec >= 0 && time->tv_nsec < SECOND;
}

static deadline_t real(deadline_t virtual) {
    if (!offset || !is_valid(virtual))
        return virtual;
    waiting.virtual = *virtual;
    do {
        waiting.skipped = 0;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        waiting.real = real_time(waiting.virtual);
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
    } while (waiting.skipped);
    return &waiting.real;
}

// By name alone, an older glibc gives the condition variables of twenty years ago.
static void *find(const char *name) {
    void *function = dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
    return function ? function : dlsym(RTLD_NEXT, name);
}

#define NEXT(name)                     \
    ({                                 \
        static __typeof__(name) *next; \
        if (!next)                     \
            next = find(#name);        \
        next;                          \
    })

#define TIMED(name, type) \
    int name(type *object, deadline_t deadline) { return NEXT(name)(object, real(deadline)); }
#define CLOCKED(name, type)                                        \
    int name(type *object, clockid_t clock, deadline_t deadline) { \
        return NEXT(name)(object, clock, real(deadline));          \
    }

TIMED(sem_timedwait, sem_t)
TIMED(pthread_mutex_timedlock, pthread_mutex_t)
TIMED(pthread_rwlock_timedrdlock, pthread_rwlock_t)
TIMED(pthread_rwlock_timedwrlock, pthread_rwlock_t)
CLOCKED(sem_clockwait, sem_t)
CLOCKED(pthread_mutex_clocklock, pthread_mutex_t)
CLOCKED(pthread_rwlock_clockrdlock, pthread_rwlock_t)
CLOCKED(pthread_rwlock_clockwrlock, pthread_rwlock_t)

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, deadline_t deadline) {
    return NEXT(pthread_cond_timedwait)(condition, mutex, real(deadline));
}

int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock, deadline_t deadline) {
    return NEXT(pthread_cond_clockwait)(condition, mutex, clock, real(deadline));
}

int timerfd_settime(int timer, int flags, const struct itimerspec *value, struct itimerspec *old) {
    struct itimerspec copy = *value;
    int is_armed = copy.it_value.tv_sec || copy.it_value.tv_nsec;
    if (offset && (flags & TFD_TIMER_ABSTIME) && is_armed && is_valid(&copy.it_value))
        copy.it_value = real_time(copy.it_value);
    return NEXT(timerfd_settime)(timer, flags, &copy, old);
}

// Rust's and C++'s standard libraries wait this way.
long syscall(long number, ...) {
    long arg[6];
    va_list list;
    va_start(list, number);
    for (int index = 0; index < 6; index++)
        arg[index] = va_arg(list, long);
    va_end(list);
    if (number == SYS_futex && ((int)arg[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET)
        arg[3] = (long)real((deadline_t)arg[3]);
    return NEXT(syscall)(number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
}

int clock_nanosleep(clockid_t clock, int flags, deadline_t time, struct timespec *left) {
    __typeof__(clock_nanosleep) *sleep = NEXT(clock_nanosleep);
    if (!is_virtual(clock) || !is_valid(time) || time->tv_sec > INT_MAX * 1000L)
        return sleep(clock, flags, time, left);
    if (flags & TIMER_ABSTIME)
        return sleep(clock, flags, real(time), left);

    // Many who sleep for a length of time do not expect to be woken early, so a skip is hidden from them.
    struct timespec end, now;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_sec += time->tv_sec + (end.tv_nsec + time->tv_nsec) / SECOND;
    end.tv_nsec = (end.tv_nsec + time->tv_nsec) % SECOND;
    int error;
    do
        error = sleep(CLOCK_MONOTONIC, TIMER_ABSTIME, real(&end), NULL);
    while (error == EINTR && waiting.skipped);
    if (error == EINTR && left) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        *left = minus(end, now.tv_sec, now.tv_nsec);
    }
    return error;
}

// glibc's own versions of these three do not go through the function above.
int nanosleep(deadline_t time, struct timespec *left) {
    int error = clock_nanosleep(CLOCK_REALTIME, 0, time, left);
    if (error)
        errno = error;
    return error ? -1 : 0;
}

int usleep(useconds_t microseconds) {
    return nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000L}, NULL);
}

unsigned sleep(unsigned seconds) {
    struct timespec time = {seconds, 0};
    return nanosleep(&time, &time) ? (unsigned)time.tv_sec : 0;
}

// A member that becomes another program loses the clock, as under `#!/usr/bin/env python3`. This
// sends it through the launcher again. Its children have other process ids, and are left alone.
static void rejoin(int count, char **args) {
    char *pid = getenv("KWOK_CLOCK_PID"), *launcher = getenv("KWOK_CLOCK_LAUNCHER");
    char *directory = getenv("KWOK_CLOCK_DIRECTORY"), *name = getenv("KWOK_CLOCK_MEMBER");
    char program[PATH_MAX] = {0};
    if (!pid || atoi(pid) != getpid() || !launcher || !directory || !name ||
        readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return;
    char *start[] = {launcher, "join-clock", directory, name, program};
    char **line = calloc((size_t)count + 1 + sizeof start / sizeof *start, sizeof *line);
    if (!line)
        return;
    memcpy(mempcpy(line, start, sizeof start), args, (size_t)count * sizeof *args);
    unsetenv("KWOK_CLOCK_PID");
    execv(launcher, line);
    free(line);
}

__attribute__((constructor)) static void start(int count, char **args) {
    // An allocator may call this while the dynamic linker is allocating.
    NEXT(syscall);
    // The launcher marks its vDSO, and gives the clock's address as the entry point.
    const Elf64_Ehdr *vdso = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (!vdso || memcmp(&vdso->e_ident[EI_PAD], "kwok", 4)) {
        rejoin(count, args);
        return;
    }
    offset = (const volatile uint64_t *)vdso->e_entry;
    sigaction(SIGURG, &(struct sigaction){.sa_handler = on_skip, .sa_flags = SA_RESTART | SA_ONSTACK}, NULL);
}
