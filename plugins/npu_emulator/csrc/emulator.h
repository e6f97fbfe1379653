/* Shared by the parts of the runtime. The prototypes are our own: no CANN header is needed. */
#pragma once

enum {
    E_PARAMETER = 100000,
    E_REPEATED_INIT = 100002,
    E_BAD_DEVICE = 107001,
    E_NO_CONTEXT = 107002,
    E_NULL_TENSOR = 161001,
    E_BAD_TENSOR = 161002,
    E_NO_MEMORY = 207001,
    E_NO_DEVICE = 207004,
    E_INTERNAL = 500000,
};
enum { MAX_CARDS = 64 };

const char *setting(const char *name, const char *otherwise);
/* Keeps the message for aclGetRecentErrMsg, and returns the code. */
int fail(int code, const char *format, ...);
void trace(const char *call);
#define TRACE trace(__func__)

/* Records that the emulator cannot do something (see gaps.py), and returns an error code that torch_npu raises for.
 * The code for "not supported" would not do: after that one, torch_npu prints a warning and goes on. */
int not_emulated(const char *reason, const char *detail);
#define NO_VALUES "compute an operator that has no CPU kernel"

/* The two phases of a kernel that computes nothing. eager/wrappers.py writes its results. */
int plan_empty_kernel(const char *name);
int run_empty_kernel(const char *name);
/* Whether Python will write the results of the operator that is running. */
int is_watched(void);
/* Returns the error code that a test has planted, or else counts the kernel and returns 0. */
int start_kernel(void);

/* The bytes in one element of an ACL data type. */
int width(int dtype);
int is_convertible(int dtype);
/* Casts one element as PyTorch does on the CPU. */
void convert_element(int to_dtype, char *to, int from_dtype, const char *from);

/* The id, among all installed cards, of this thread's device; -1 if it has none. */
int current_card(void);

/* If the stream is capturing, keeps the work for each replay and returns 1. The caller then must not do it. */
typedef int (*Work)(void *data);
int npuEmulatorCapture(void *stream, Work work, void *data);
int npuEmulatorIsCapturing(void *stream);
/* An event that is recorded inside a capture brings the streams that wait for it into that capture. */
int event_recorded(void *event, void *stream);
