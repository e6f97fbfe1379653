/* Communicators. A message is a file, which its sender renames into place and its receiver deletes. */
#define _GNU_SOURCE
#include "messages.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

enum { MAX_PATH = MAX_PREFIX + 64, LONGEST_PAUSE_MICROSECONDS = 2000 };

static void name_message(char *path, const Communicator *self, int channel, int from, int to, uint64_t number) {
    snprintf(path, MAX_PATH, "%s-%d-%d-%d-%" PRIu64, self->prefix, channel, from, to, number);
}

int send_message(Communicator *self, int to, Label label, const void *data) {
    if (to < 0 || to >= self->size) return fail(HCCL_PARAMETER, "emulator: there is no rank %d", to);
    char draft[MAX_PATH], path[MAX_PATH];
    snprintf(draft, sizeof draft, "%s-draft-%d", self->prefix, self->rank);
    name_message(path, self, label.channel, self->rank, to, self->sent[label.channel][to]++);
    FILE *file = fdopen(open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "w");
    int written = file && fwrite(&label, sizeof label, 1, file) && fwrite(data, 1, label.bytes, file) == label.bytes;
    if (file && !fclose(file) && written && !rename(draft, path)) return 0;
    return fail(HCCL_SYSTEM, "emulator: cannot write a message (%s): %s", strerror(errno), draft);
}

static FILE *wait_for(const char *path) {
    int seconds = atoi(setting("HCCL_EXEC_TIMEOUT", "1836")); /* 0 means no limit */
    time_t deadline = time(NULL) + seconds;
    for (int pause = 20;; pause = pause < LONGEST_PAUSE_MICROSECONDS ? 2 * pause : pause) {
        FILE *file = fopen(path, "re");
        if (file || (seconds && time(NULL) > deadline)) return file;
        usleep(pause);
    }
}

int receive_message(Communicator *self, int from, Label label, void *data) {
    if (from < 0 || from >= self->size) return fail(HCCL_PARAMETER, "emulator: there is no rank %d", from);
    char path[MAX_PATH];
    name_message(path, self, label.channel, from, self->rank, self->received[label.channel][from]++);
    FILE *file = wait_for(path);
    if (!file) return fail(HCCL_TIMEOUT, "emulator: rank %d did not join %s", from, label.call);
    Label theirs = {0};
    int agrees = fread(&theirs, sizeof theirs, 1, file) && !memcmp(&theirs, &label, sizeof label);
    int complete = agrees && fread(data, 1, label.bytes, file) == label.bytes;
    fclose(file);
    unlink(path);
    if (complete) return 0;
    if (agrees) return fail(HCCL_SYSTEM, "emulator: cannot read %s", path);
#define CALL "%s (type %d, op %d, root %d, %" PRIu64 " bytes)"
#define FIELDS(of) of.call, of.type, of.op, of.root, of.bytes
    return fail(HCCL_PARAMETER, "emulator: the ranks disagree: rank %d called " CALL ", and rank %d " CALL, self->rank,
                FIELDS(label), from, FIELDS(theirs));
}

/* The root info, which torch_npu hands to every rank through its store, is the prefix. */
int HcclGetRootInfo(char *info) {
    TRACE;
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) != sizeof unique) return HCCL_SYSTEM;
    const char *folder = setting("NPU_EMULATOR_MESSAGES", setting("TMPDIR", "/tmp"));
    int length = snprintf(info, MAX_PREFIX, "%s/hccl-%016" PRIx64, folder, unique);
    return length < MAX_PREFIX ? 0 : fail(HCCL_PARAMETER, "emulator: this path is too long: %s", folder);
}

/* As on cards, it returns when every rank has called it. */
int HcclCommInitRootInfo(int size, const char *info, int rank, Communicator **out) {
    TRACE;
    if (size > MAX_CARDS) return fail(HCCL_PARAMETER, "emulator: at most %d ranks", MAX_CARDS);
    Communicator *self = *out = calloc(1, sizeof *self);
    if (!self) return HCCL_SYSTEM;
    self->size = size;
    self->rank = rank;
    snprintf(self->prefix, sizeof self->prefix, "%s", info);
    Label label = {"HcclCommInitRootInfo", COLLECTIVE};
    char nothing = 0;
    int code = 0;
    for (int peer = 0; peer < size && !code; peer++) code = send_message(self, peer, label, &nothing);
    for (int peer = 0; peer < size && !code; peer++) code = receive_message(self, peer, label, &nothing);
    return code;
}

int HcclCommInitRootInfoConfig(int size, const char *info, int rank, void *configuration, Communicator **out) {
    return HcclCommInitRootInfo(size, info, rank, out);
}

int HcclCommDestroy(Communicator *self) { TRACE; free(self); return 0; }
int HcclGetCommAsyncError(Communicator *self, int *error) { *error = 0; return 0; }
int HcclGetCommName(Communicator *self, char *name) { strcpy(name, strrchr(self->prefix, '/') + 1); return 0; }
uint32_t HcclGetCommConfigCapability(void) { return 3; } /* the buffer's size, determinism and the name */
