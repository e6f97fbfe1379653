/* Kernels whose work Python does. The task queue's thread must not call Python, because torch_npu may wait for that
 * thread while it holds the GIL. So a launch is only noted here, and Python reads the note when the queue is empty. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

static atomic_int planted_failure;
static atomic_long kernels_run;
void npuEmulatorFailNextKernel(int code) { planted_failure = code; }
long npuEmulatorKernelsRun(void) { return kernels_run; }

int start_kernel(void) {
    int code = atomic_exchange(&planted_failure, 0);
    if (code) return fail(code, "emulator: this kernel was told to fail");
    kernels_run++;
    return 0;
}

/* Empty kernels. The count is for the innermost operator that Python is watching. */
enum { UNWATCHED = -1 };
static atomic_int empty_launches = UNWATCHED;
int npuEmulatorSwapLaunches(int count) { return atomic_exchange(&empty_launches, count); }
int is_watched(void) { return empty_launches != UNWATCHED; }

/* If nobody writes the results afterwards, success would give the user uninitialised memory. */
int plan_empty_kernel(const char *name) { return empty_launches == UNWATCHED ? not_emulated(NO_VALUES, name) : 0; }

int run_empty_kernel(const char *name) {
    trace(name);
    int code = start_kernel();
    if (!code && empty_launches != UNWATCHED) empty_launches++;
    return code;
}

/* After nonzero, unique and the like, the wrapper asks what shape came out. Python knows it from the CPU's result. */
enum { MAX_RANK = 64 };
static int (*next_shape)(int64_t *size);
void npuEmulatorAnswerShapesWith(int (*answer)(int64_t *size)) { next_shape = answer; }

int aclGetViewShape(void *tensor, int64_t **size, uint64_t *rank) {
    if (!(*size = malloc(MAX_RANK * sizeof **size))) return E_NO_MEMORY; /* the wrapper frees it */
    int found = next_shape ? next_shape(*size) : -1;
    *rank = found;
    return found < 0 ? not_emulated("tell the shape of a result that the CPU does not compute", __func__) : 0;
}

/* Generated kernels of ascendc. Python provides the room for one launch, and interprets the graph afterwards. */
typedef struct { const char *graph; uint64_t capacity; uint64_t *words; } GraphLaunch;
static GraphLaunch *_Atomic expected;
void npuEmulatorExpectGraph(GraphLaunch *launch) { expected = launch; }

/* With no task queue, a launch from C++ runs on its caller's thread, which may call Python. */
static int (*interpret_now)(const char *graph, const uint64_t *words, uint64_t count);
void npuEmulatorInterpretGraphsWith(__typeof__(interpret_now) interpret) { interpret_now = interpret; }

int npuEmulatorLaunchGraph(const char *graph, const uint64_t *words, uint64_t count) {
    GraphLaunch *launch = atomic_exchange(&expected, NULL);
    if (!launch && interpret_now) return start_kernel() ?: interpret_now(graph, words, count);
    if (!launch || count > launch->capacity) {
        not_emulated("run a generated kernel that is not launched from Python", "ascendc");
        return 0; /* an error in the task queue would end the use of the card */
    }
    int code = start_kernel();
    if (code) return code;
    memcpy(launch->words, words, count * sizeof *words);
    launch->graph = graph;
    return 0;
}

/* ascendc's launch wrapper links to the profiler. */
uint64_t aclprofStr2Id(const char *text) { return 0; }
int aclprofRangePushEx(void *attributes) { return 0; }
int aclprofRangePop(void) { return 0; }
