/* Graph capture. Work that is launched on a capturing stream is kept instead of done, and each replay does it.
 * One capture at a time, with the bodies of its conditional nodes. A stream joins it by waiting for an event that was
 * recorded inside it.
 * torch_npu's external events are words of memory: a replay stops at one until it is written from outside. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

typedef struct Task {
    struct Task *next;
    Work work;
    void *data;
    uint64_t *awaited;
    void *stream;
    struct Task *record;        /* the task that recorded the event which this one records or waits for */
} Task;
typedef struct { uint64_t *word, value; } Write;
typedef struct { Task *first, *last; } Graph;
typedef struct { uint64_t holds; Graph body; } Condition;
typedef struct Member { struct Member *next; void *handle; Graph *graph; Task *record; } Member;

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

static Member *join(void *handle, Graph *graph) {
    Member **link = find(handle);
    if (!*link && !(*link = calloc(1, sizeof **link))) abort();
    (*link)->handle = handle;
    (*link)->graph = graph;
    return *link;
}

static Graph *graph_of(void *handle) { return *find(handle) ? (*find(handle))->graph : NULL; }
static Graph *recipient(void *stream) { return group && stream == group_stream ? group : graph_of(stream); }

static Task *append(Graph *graph, void *stream, Work work, void *data) {
    Task *task = calloc(1, sizeof *task);
    if (!task) abort();
    *task = (Task){.work = work, .data = data, .stream = stream};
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
    return graph && append(graph, stream, work, data);
}

int event_recorded(void *event, void *stream) {
    Graph *graph = graph_of(stream);
    if (!graph) return 0;
    Task *task = append(graph, stream, NULL, NULL);
    join(event, graph)->record = task->record = task;
    return 0;
}

int aclrtStreamWaitEvent(void *stream, void *event) {
    TRACE;
    Member *recorded = *find(event);
    if (!recorded) return 0;
    if (!*find(stream)) join(stream, recorded->graph);
    append(graph_of(stream), stream, NULL, NULL)->record = recorded->record;
    return 0;
}

/* torch_npu waits for 1 and no other value. */
int aclrtValueWait(uint64_t *word, uint64_t value, uint32_t flags, void *stream) {
    TRACE;
    if (*find(stream)) append(graph_of(stream), stream, NULL, NULL)->awaited = word;
    return 0;
}

int aclrtValueWrite(uint64_t *word, uint64_t value, uint32_t flags, void *stream) {
    TRACE;
    if (*find(stream)) {
        Write *write = malloc(sizeof *write);
        if (!write) return E_NO_MEMORY;
        *write = (Write){word, value};
        append(graph_of(stream), stream, write_word, write);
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
    join(stream, captured);
    return 0;
}

int aclmdlRICaptureGetInfo(void *stream, int *active, Graph **graph) {
    *active = *find(stream) != NULL;
    if (graph) *graph = graph_of(stream);
    return 0;
}

int aclmdlRICaptureEnd(void *stream, Graph **graph) {
    TRACE;
    if (!(*graph = graph_of(stream))) return fail(E_PARAMETER, "emulator: this stream is not capturing");
    for (Member **link = &members, *member; (member = *link);) {
        if (member->graph != *graph) {
            link = &member->next;
            continue;
        }
        *link = member->next;
        free(member);
    }
    if (*graph == captured) captured = NULL;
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

/* Conditional nodes. torch_npu makes only the kind that has an `if` and no `else`. */
typedef struct { Condition *condition; int kind; uint32_t count; Graph **bodies; } ConditionalNode;

static int run_if(void *condition) {
    return ((Condition *)condition)->holds ? run_graph(&((Condition *)condition)->body) : 0;
}

int aclmdlRICondHandleCreate(Graph *graph, uint32_t initial, int flags, Condition **condition) {
    return (*condition = calloc(1, sizeof **condition)) ? 0 : E_NO_MEMORY;
}
int aclmdlRICondHandleGetCondPtr(Condition *condition, uint64_t **word) { *word = &condition->holds; return 0; }

int aclmdlRIAddCondTask(ConditionalNode node, void *stream, uint32_t flags) {
    TRACE;
    if (node.kind || node.count != 1) return not_emulated("serve a call to CANN", __func__);
    node.bodies[0] = &node.condition->body;
    return npuEmulatorCapture(stream, run_if, node.condition) ? 0 : fail(E_PARAMETER, "emulator: no capture");
}
int aclmdlRICaptureToModelRIBegin(void *stream, Graph *body, int mode) {
    TRACE;
    if (graph_of(stream)) return fail(E_PARAMETER, "emulator: this stream is already capturing");
    join(stream, body);
    return 0;
}

typedef struct { void *to; int value; size_t size; } Fill;
static int run_fill(void *data) {
    Fill *fill = data;
    memset(fill->to, fill->value, fill->size);
    return 0;
}
int aclrtMemsetAsync(void *to, size_t room, int value, size_t size, void *stream) {
    TRACE;
    if (size > room) return E_PARAMETER;
    Fill fill = {to, value, size}, *kept;
    if (!recipient(stream)) return run_fill(&fill);
    if (!(kept = malloc(sizeof *kept))) return E_NO_MEMORY;
    *kept = fill;
    npuEmulatorCapture(stream, run_fill, kept);
    return 0;
}

typedef struct { void (*function)(void *); void *data; } HostCall;
static int run_host_call(void *call) { ((HostCall *)call)->function(((HostCall *)call)->data); return 0; }
int aclrtLaunchHostFunc(void *stream, void (*function)(void *), void *data) {
    TRACE;
    HostCall call = {function, data}, *kept;
    if (!recipient(stream)) return run_host_call(&call);
    if (!(kept = malloc(sizeof *kept))) return E_NO_MEMORY;
    *kept = call;
    npuEmulatorCapture(stream, run_host_call, kept);
    return 0;
}

/* A trace in Chrome's format, with only the fields that torch_npu reads. The times are invented. */
int aclmdlRIDebugJsonPrint(Graph *graph, const char *path, uint32_t flags) {
    TRACE;
    FILE *file = fopen(path, "w");
    if (!file) return fail(E_PARAMETER, "emulator: cannot write %s", path);
    int time = 0;
    fputs("[", file);
    for (Task *task = graph->first; task; task = task->next) {
        const char *name = !task->record ? "TASK" : task->record == task ? "EVENT_RECORD" : "EVENT_WAIT";
        fprintf(file, "{\"name\": \"%s_%zu\", \"ph\": \"X\", \"pid\": 0, ", name, (size_t)task->record);
        fprintf(file, "\"tid\": \"stream%zu\", \"ts\": %d, \"dur\": 1}", (size_t)task->stream, time++);
        fputs(task->next ? ",\n" : "\n", file);
    }
    fputs("]\n", file);
    return fclose(file) ? fail(E_PARAMETER, "emulator: cannot write %s", path) : 0;
}

/* A super kernel joins the kernels of a graph, which changes only their speed. */
int aclskScopeBegin(const char *name, void *stream) { TRACE; return 0; }
int aclskScopeEnd(const char *name, void *stream) { TRACE; return 0; }
int aclskOptimize(Graph *graph, const void *options) { TRACE; return 0; }

/* Graphs are small and a test makes few, so none is freed. */
int aclmdlRIDestroy(Graph *graph) { TRACE; return 0; }
int aclmdlRIGetId(Graph *graph, uint32_t *id) { *id = (uintptr_t)graph >> 4; return 0; }
int aclmdlRICaptureThreadExchangeMode(int *mode) { return 0; }
int aclrtSetStreamAttribute(void *stream, int attribute, void *value) { return 0; }
