/* A stand-in for libcuda.so.1 that keeps the driver's rules and computes nothing.

   Its clock is scripted: the host pays for each launch, and streams run behind it.
   STAND_IN_VERSION is the driver's CUDA version, STAND_IN_GPUS the number of GPUs, and
   STAND_IN_REFUSAL and STAND_IN_CONTEXT_REFUSAL are statuses for cuInit and for a context.
   The stand_in_ functions play the part of a kernel. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600,
};
enum { MOST_GPUS = 8, STREAMS = 16, LEGACY_STREAM = 1 };
static const double LAUNCH = 30e-6, JOIN = 3e-6, FLUSH = 100e-6;

typedef struct { double busy_until[STREAMS], gate; int cache_is_warm; } Context;
typedef struct { Context *context; double at; int is_recorded; } Event;

static Context contexts[MOST_GPUS];
static _Thread_local Context *current;
static pid_t started_in;
static double host;
static int coming_fault, fault;

static int setting(const char *name, int usual) {
    const char *value = getenv(name);
    return value ? atoi(value) : usual;
}

static int version(void) { return setting("STAND_IN_VERSION", 13000); }
static int gpus(void) { return setting("STAND_IN_GPUS", 1); }
static double later(double a, double b) { return a > b ? a : b; }

#define STARTED if (started_in != getpid()) return NOT_INITIALIZED
#define USABLE STARTED; if (!current) return INVALID_CONTEXT; if (fault) return fault

static double queue(uintptr_t stream, double seconds) {
    double *until = &current->busy_until[stream ? stream : LEGACY_STREAM];
    return *until = later(later(host, current->gate), *until) + seconds;
}

static double all_done(Context *context) {
    double done = host;
    for (int stream = 0; stream < STREAMS; stream++) done = later(done, context->busy_until[stream]);
    return done;
}

int cuInit(unsigned flags) {
    if (started_in && started_in != getpid()) return NOT_INITIALIZED; /* in a fork */
    int refusal = setting("STAND_IN_REFUSAL", gpus() ? 0 : NO_DEVICE);
    if (!refusal) started_in = getpid();
    return refusal;
}

int cuDriverGetVersion(int *found) { *found = version(); return 0; }
int cuDeviceGetCount(int *count) { STARTED; *count = gpus(); return 0; }
int cuDeviceGet(int *device, int n) { STARTED; *device = n; return n < gpus() ? 0 : INVALID_DEVICE; }
int cuDeviceGetAttribute(int *value, int which, int device) { STARTED; *value = 50 << 20; return 0; }

int cuDeviceGetName(char *name, int length, int device) {
    STARTED;
    snprintf(name, length, "stand-in GPU %d", device);
    return 0;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
    STARTED;
    *context = &contexts[device];
    return setting("STAND_IN_CONTEXT_REFUSAL", fault);
}

int cuCtxSetCurrent(Context *context) { STARTED; current = context; return 0; }

/* A kernel's fault shows when it is waited for, and then in every later call. */
int cuCtxSynchronize(void) { USABLE; host = all_done(current); return fault = coming_fault; }

int cuMemGetInfo(size_t *spare, size_t *all) { USABLE; *spare = *all = (size_t)1 << 33; return 0; }
int cuMemAlloc(uint64_t *address, size_t bytes) { USABLE; *address = 1 << 20; return 0; }

int cuMemsetD8Async(uint64_t address, unsigned char value, size_t bytes, uintptr_t stream) {
    USABLE;
    queue(stream, FLUSH);
    current->cache_is_warm = 0;
    return 0;
}

int cuEventCreate(Event **event, unsigned flags) {
    USABLE;
    (*event = calloc(1, sizeof(Event)))->context = current;
    return 0;
}

static int record(Event *event, double at) {
    event->at = at;
    event->is_recorded = 1;
    return event->context == current ? 0 : INVALID_HANDLE;
}

int cuEventRecord(Event *event, uintptr_t stream) { USABLE; return record(event, queue(stream, 0)); }
int cuCtxRecordEvent(Context *context, Event *event) { USABLE; return record(event, all_done(context)); }
int cuCtxWaitEvent(Context *context, Event *event) { USABLE; context->gate = event->at; return 0; }
int cuEventQuery(Event *event) { USABLE; return event->at > host ? NOT_READY : 0; }

int cuStreamWaitEvent(uintptr_t stream, Event *event, unsigned flags) {
    USABLE;
    queue(stream, later(event->at - queue(stream, 0), 0) + JOIN);
    return 0;
}

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    USABLE;
    if (!start->is_recorded || !end->is_recorded) return INVALID_HANDLE;
    *milliseconds = (end->at - start->at) * 1e3;
    return later(start->at, end->at) > host ? NOT_READY : 0;
}

int cuModuleLoadData(void **module, const char *source) { USABLE; *module = strdup(source); return 0; }

int cuModuleGetFunction(void **function, char *module, const char *name) {
    USABLE;
    return (*function = strstr(module, name)) ? 0 : INVALID_VALUE;
}

/* `when_warm` is its length while its data is in the cache. */
int stand_in_launch(double seconds, double when_warm, uintptr_t stream) {
    USABLE;
    host += LAUNCH;
    queue(stream, current->cache_is_warm ? when_warm : seconds);
    current->cache_is_warm = 1;
    return 0;
}

/* Every kernel is taken for the timer's spin. */
int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, uintptr_t stream, uint64_t **arguments, void **extra) {
    return stand_in_launch(*arguments[0] * 1e-9, *arguments[0] * 1e-9, stream);
}

void stand_in_fault(int status) { coming_fault = status; }
double stand_in_work_on_host(double seconds) { return host += seconds; }

/* A driver has no function in a version later than its own. */
int cuGetProcAddress_v2(const char *name, void **function, int wanted, uint64_t flags, int *status) {
#define NAMED(function) {#function, function}
    static const struct { const char *name; void *function; } known[] = {
        NAMED(cuInit), NAMED(cuDriverGetVersion), NAMED(cuDeviceGetCount), NAMED(cuDeviceGet),
        NAMED(cuDeviceGetAttribute), NAMED(cuDeviceGetName), NAMED(cuDevicePrimaryCtxRetain),
        NAMED(cuCtxSetCurrent), NAMED(cuCtxSynchronize), NAMED(cuMemGetInfo), NAMED(cuMemAlloc),
        NAMED(cuMemsetD8Async), NAMED(cuEventCreate), NAMED(cuEventRecord),
        NAMED(cuCtxRecordEvent), NAMED(cuCtxWaitEvent), NAMED(cuEventQuery),
        NAMED(cuStreamWaitEvent), NAMED(cuEventElapsedTime), NAMED(cuModuleLoadData),
        NAMED(cuModuleGetFunction), NAMED(cuLaunchKernel), {"cuGetProcAddress", cuGetProcAddress_v2},
    };
    *function = NULL;
    if (wanted > version()) return INVALID_VALUE;
    for (size_t n = 0; n < sizeof known / sizeof *known; n++)
        if (!strcmp(name, known[n].name)) *function = known[n].function;
    if (status) *status = !*function;
    return 0;
}
