/* Versions, errors, options, streams and events. All work is synchronous, so events are always complete. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "emulator.h"

/* The ascend target looks for this symbol, so that no report can present the emulator as hardware. */
const char *pytestNpuStandIn(void) {
    return "the real torch_npu on an emulated card, with a stand-in for the CANN runtime and the CPU's arithmetic. "
           "This cannot show CANN's kernels, argument checks and compilers, Ascend's arithmetic, races or speed";
}

const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value ? value : otherwise;
}

/* One "pid call" line each, appended, so that child processes show up too. */
void trace(const char *call) {
    const char *path = getenv("NPU_EMULATOR_TRACE");
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (file < 0) return;
    dprintf(file, "%d %s\n", getpid(), call);
    close(file);
}

__attribute__((constructor)) static void loaded(void) { trace("(loaded)"); }

static __thread char pending_message[256], reported_message[256];

int fail(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(pending_message, sizeof pending_message, format, arguments);
    va_end(arguments);
    return code;
}

const char *aclGetRecentErrMsg(void) {
    strcpy(reported_message, pending_message);
    pending_message[0] = 0;
    return reported_message;
}

void npuEmulatorRecordGap(const char *reason, const char *detail) {
    const char *path = getenv("NPU_EMULATOR_GAPS");
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (file < 0) {
        fprintf(stderr, "The emulator cannot %s: %s\n", reason, detail);
        return;
    }
    dprintf(file, "%s\t%s\n", reason, detail);
    close(file);
}

int not_emulated(const char *reason, const char *detail) {
    npuEmulatorRecordGap(reason, detail);
    return fail(E_INTERNAL, "the emulator cannot %s: %s", reason, detail);
}

/* `out` is a struct that starts with the full version string. */
enum { DRIVER_PACKAGE = 7 };
int aclsysGetCANNVersion(int package, char *out) {
    snprintf(out, 64, "%s", package == DRIVER_PACKAGE ? "25.5.0" : setting("NPU_EMULATOR_CANN", "9.1.0"));
    return 0;
}
int aclsysGetVersionStr(char *package, char *out) {
    return aclsysGetCANNVersion(strcasecmp(package, "driver") ? 0 : DRIVER_PACKAGE, out);
}

static int64_t options[16];
int aclrtSetSysParamOpt(int option, int64_t value) { options[option & 15] = value; return 0; }
int aclrtGetSysParamOpt(int option, int64_t *value) { *value = options[option & 15]; return 0; }
size_t aclGetCompileoptSize(int option) { return sizeof "disable"; }
int aclGetCompileopt(int option, char *out, size_t size) { snprintf(out, size, "disable"); return 0; }

/* An event's handle points at the time when it was last recorded, in milliseconds. A stream's at its core limits. */
typedef union { double recorded; uint32_t core_limits[2]; } Handle;
static int new_handle(void **handle) { return (*handle = calloc(1, sizeof(Handle))) ? 0 : E_NO_MEMORY; }
int aclrtCreateStream(void **stream) { return new_handle(stream); }
int aclrtCreateStreamWithConfig(void **stream, uint32_t priority, uint32_t flags) { return new_handle(stream); }
int aclrtCreateEventWithFlag(void **event, uint32_t flags) { return new_handle(event); }
int aclrtCreateEventExWithFlag(void **event, uint32_t flags) { return new_handle(event); }
int aclrtDestroyEvent(void *event) { free(event); return 0; }
int aclrtRecordEvent(double *event, void *stream) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *event = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return event_recorded(event, stream);
}
int aclrtEventElapsedTime(float *milliseconds, double *start, double *end) { *milliseconds = *end - *start; return 0; }
int aclrtEventGetTimestamp(double *event, uint64_t *microseconds) { *microseconds = *event * 1e3; return 0; }
int aclrtQueryEventStatus(void *event, int *complete) { *complete = 1; return 0; }
int aclrtStreamQuery(void *stream, int *busy) { *busy = 0; return 0; }

/* A stream with no limit of its own has that of the current device. */
int aclrtGetDevice(int *device), aclrtGetDeviceResLimit(int device, int what, uint32_t *value);
int aclrtSetStreamResLimit(Handle *stream, int what, uint32_t value) { stream->core_limits[!!what] = value; return 0; }
int aclrtResetStreamResLimit(Handle *stream) { *stream = (Handle){0}; return 0; }
int aclrtGetStreamResLimit(Handle *stream, int what, uint32_t *value) {
    int device = 0;
    aclrtGetDevice(&device);
    return (*value = stream->core_limits[!!what]) ? 0 : aclrtGetDeviceResLimit(device, what, value);
}

/* Safe to ignore. Whatever else the wheel links against is generated by the build, and fails loudly. */
#define IGNORE(call) int call() { TRACE; return 0; }
IGNORE(aclFinalize) IGNORE(aclrtResetDevice) IGNORE(aclrtDeviceEnablePeerAccess)
IGNORE(aclrtSynchronizeDevice) IGNORE(aclrtSynchronizeStream) IGNORE(aclrtSynchronizeEvent)
IGNORE(aclrtSynchronizeStreamWithTimeout) IGNORE(aclrtSynchronizeDeviceWithTimeout) IGNORE(HcclSetConfig)
IGNORE(aclrtResetEvent) IGNORE(aclrtDestroyStream) IGNORE(aclrtDestroyStreamForce)
IGNORE(aclrtSetDeviceSatMode) IGNORE(aclrtSetOpExecuteTimeOut) IGNORE(aclrtSetOpWaitTimeout)
IGNORE(aclrtSetStreamFailureMode) IGNORE(aclrtCtxSetSysParamOpt) IGNORE(aclSetCompileopt)
IGNORE(aclrtSetStreamOverflowSwitch) IGNORE(MsprofRegisterCallback) IGNORE(aclDestroyAclOpExecutor)
IGNORE(aclrtUseStreamResInCurrentThread) IGNORE(aclrtUnuseStreamResInCurrentThread)
IGNORE(aclrtSetOpExecuteTimeOutV2) IGNORE(aclrtDeviceTaskAbort)
void aclAppLog() {}

/* An operator with no aclnn kernel falls back to this older interface. Let it get far enough to be named. */
#define OPAQUE(call) void *call() { static char object; return &object; }
OPAQUE(aclopCreateAttr) IGNORE(aclopDestroyAttr) IGNORE(aclSetTensorDescName)
IGNORE(aclopSetAttrBool) IGNORE(aclopSetAttrInt) IGNORE(aclopSetAttrFloat) IGNORE(aclopSetAttrString)
IGNORE(aclopSetAttrDataType) IGNORE(aclopSetAttrListBool) IGNORE(aclopSetAttrListInt) IGNORE(aclopSetAttrListFloat)
IGNORE(aclopSetAttrListListInt) IGNORE(aclSetTensorPlaceMent)
