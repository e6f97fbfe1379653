/* Shared by the parts of the stand-in. The prototypes are our own: no CANN header is needed. */
#pragma once

enum {
    E_PARAMETER = 100000,
    E_REPEATED_INIT = 100002,
    E_BAD_DEVICE = 107001,
    E_NO_CONTEXT = 107002,
    E_NULL_TENSOR = 161001,
    E_BAD_TENSOR = 161002,
    E_UNSUPPORTED = 207000,
    E_NO_MEMORY = 207001,
    E_NO_DEVICE = 207004,
};
enum { MAX_CARDS = 64 };

const char *setting(const char *name, const char *otherwise);
/* Keeps the message for aclGetRecentErrMsg, and returns the code. */
int fail(int code, const char *format, ...);
void trace(const char *call);
#define TRACE trace(__func__)

/* The bytes in one element of an ACL data type. */
int width(int dtype);

/* The id, among all installed cards, of this thread's device; -1 if it has none. */
int current_card(void);

/* If the stream is capturing, keeps the work for each replay and returns 1. The caller then must not do it. */
typedef int (*Work)(void *data);
int standInCapture(void *stream, Work work, void *data);
int standInIsCapturing(void *stream);
/* An event that is recorded inside a capture brings the streams that wait for it into that capture. */
int event_recorded(void *event, void *stream);
