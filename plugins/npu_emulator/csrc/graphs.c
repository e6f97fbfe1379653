/* Graph capture. Work that is launched on a capturing stream is kept instead of done, and each replay does it.
 * One capture at a time. A stream joins it by waiting for an event that was recorded inside it.
 * torch_npu's external events are words of memory: a replay stops at one until it is written from outside. */
#include <stdint.h>
#include <stdlib.h>

#include "emulator.h"

typedef struct Task { struct Task *next; Work work; void *data; uint64_t *awaited; } Task;
typedef struct { uint64_t *word, value; } Write;
typedef struct { Task *first, *last; } Graph;
typedef struct Member { struct Member *next; void *handle; } Member;

static Graph *captured;
static Member *members;         /* the streams and events of the capture */
static Graph *group;            /* a part that can be replaced later, while it is being written */
static void *group_stream;
static Task *stalled;           /* where a replay waits for an event from outside */

static Member **find(void *handle) {
    Member **link = &members;
    while (*link && (*link)->handle != handle) link = &(*link)->next;
    return link;
}

static void join(void *handle) {
    Member **link = find(handle);
    if (!*link && (*link = calloc(1, sizeof **link))) (*link)->handle = handle;
}

static Graph *recipient(void *stream) { return group && stream == group_stream ? group : *find(stream) ? captured : NULL; }

static Task *append(Graph *graph, Work work, void *data) {
    Task *task = calloc(1, sizeof *task);
    if (!task) abort();
    *task = (Task){.work = work, .data = data};
    *(graph->last ? &graph->last->next : &graph->first) = task;
    return graph->last = task;
}

static int run_from(Task *task) {
    for (int code; task; task = task->next) {
        if (task->awaited && !*task->awaited) return stalled = task, 0;
        if (task->work && (code = task->work(task->data))) return fail(code, "emulator: a replayed task failed");
    }
    return 0;
}

static int run_graph(void *graph) { return run_from(((Graph *)graph)->first); }
static int write_word(void *write) { *((Write *)write)->word = ((Write *)write)->value; return 0; }

int npuEmulatorAnyCapture(void) { return captured || group; }
int npuEmulatorIsCapturing(void *stream) { return recipient(stream) != NULL; }

int npuEmulatorCapture(void *stream, Work work, void *data) {
    Graph *graph = recipient(stream);
    return graph && append(graph, work, data);
}

int event_recorded(void *event, void *stream) {
    if (*find(stream)) join(event);
    return 0;
}

int aclrtStreamWaitEvent(void *stream, void *event) {
    TRACE;
    if (*find(event)) join(stream);
    return 0;
}

/* torch_npu waits for 1 and no other value. */
int aclrtValueWait(uint64_t *word, uint64_t value, uint32_t flags, void *stream) {
    TRACE;
    if (*find(stream)) append(captured, NULL, NULL)->awaited = word;
    return 0;
}

int aclrtValueWrite(uint64_t *word, uint64_t value, uint32_t flags, void *stream) {
    TRACE;
    if (*find(stream)) {
        Write *write = malloc(sizeof *write);
        if (!write) return E_NO_MEMORY;
        *write = (Write){word, value};
        append(captured, write_word, write);
        return 0;
    }
    *word = value;
    Task *resumed = stalled;
    stalled = NULL;
    return run_from(resumed);
}

int aclmdlRICaptureBegin(void *stream, int mode) {
    TRACE;
    if (captured) return not_emulated("capture two graphs at one time", __func__);
    if (!(captured = calloc(1, sizeof *captured))) return E_NO_MEMORY;
    join(stream);
    return 0;
}

int aclmdlRICaptureGetInfo(void *stream, int *active, Graph **graph) {
    *active = *find(stream) != NULL;
    if (graph) *graph = *active ? captured : NULL;
    return 0;
}

int aclmdlRICaptureEnd(void *stream, Graph **graph) {
    TRACE;
    if (!*find(stream)) return fail(E_PARAMETER, "emulator: this stream is not capturing");
    for (Member *next; members; members = next) {
        next = members->next;
        free(members);
    }
    *graph = captured;
    captured = NULL;
    return 0;
}

int aclmdlRIExecuteAsync(Graph *graph, void *stream) {
    TRACE;
    return stalled ? fail(E_PARAMETER, "emulator: the last replay still waits for its update") : run_graph(graph);
}

int aclmdlRICaptureTaskUpdateBegin(void *stream, Graph *part) {
    TRACE;
    *part = (Graph){0};
    group = part;
    group_stream = stream;
    return 0;
}
int aclmdlRICaptureTaskUpdateEnd(void *stream) { group = NULL; return 0; }

int aclmdlRICaptureTaskGrpBegin(void *stream) {
    Graph *part = calloc(1, sizeof *part);
    if (!part || !npuEmulatorCapture(stream, run_graph, part)) return fail(E_PARAMETER, "emulator: no capture to group");
    return aclmdlRICaptureTaskUpdateBegin(stream, part);
}
int aclmdlRICaptureTaskGrpEnd(void *stream, Graph **part) { *part = group; group = NULL; return 0; }

/* Graphs are small and a test makes few, so none is freed. */
int aclmdlRIDestroy(Graph *graph) { TRACE; return 0; }
int aclmdlRIGetId(Graph *graph, uint32_t *id) { *id = (uintptr_t)graph >> 4; return 0; }
int aclmdlRICaptureThreadExchangeMode(int *mode) { return 0; }
int aclrtSetStreamAttribute(void *stream, int attribute, void *value) { return 0; }
