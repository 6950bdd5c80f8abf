// The vDSO that a member gets in place of the kernel's: the real time, plus the cluster's offset.
// It runs with no C library and no relocations, on whatever stack its caller has.

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define SECOND 1000000000

// The launcher fills this in.
struct link {
    int (*real_clock_gettime)(clockid_t, struct timespec *);
    const volatile uint64_t *offset;
};
__attribute__((section(".link"))) static volatile struct link shared = {0, 0};
extern volatile struct link kwok_link __attribute__((alias("shared")));

static int get_time(clockid_t clock, struct timespec *time) {
    int error = shared.real_clock_gettime(clock, time);
    // Negative ids are the CPU clocks of other processes, and devices.
    if (error || clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
        return error;
    uint64_t nanoseconds = *shared.offset + (uint64_t)time->tv_nsec;
    time->tv_sec += (time_t)(nanoseconds / SECOND);
    time->tv_nsec = (long)(nanoseconds % SECOND);
    return 0;
}

static int get_time_of_day(struct timeval *time, int *zone) {
    struct timespec now;
    int error = get_time(CLOCK_REALTIME, &now);
    if (time && !error) {
        time->tv_sec = now.tv_sec;
        time->tv_usec = now.tv_nsec / 1000;
    }
    if (zone)
        zone[0] = zone[1] = 0;
    return error;
}

static time_t get_seconds(time_t *copy) {
    struct timespec now;
    get_time(CLOCK_REALTIME, &now);
    if (copy)
        *copy = now.tv_sec;
    return now.tv_sec;
}

// The launcher points each name of this function at the kernel's own, or removes it.
static void kwok_forwarded(void) {}
extern void kwok_forward(void) __attribute__((alias("kwok_forwarded")));

// x86-64 and arm64 look for different prefixes.
#define EXPORT(name, function)                                                 \
    extern __typeof__(function) __vdso_##name __attribute__((alias(#function))); \
    extern __typeof__(function) __kernel_##name __attribute__((alias(#function)))

EXPORT(clock_gettime, get_time);
EXPORT(gettimeofday, get_time_of_day);
EXPORT(time, get_seconds);
EXPORT(clock_getres, kwok_forwarded);
EXPORT(getcpu, kwok_forwarded);
EXPORT(getrandom, kwok_forwarded);
