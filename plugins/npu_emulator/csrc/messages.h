/* Messages between the ranks of a communicator, which are processes of one host. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "emulator.h"

enum { HCCL_PARAMETER = 1, HCCL_UNSUPPORTED = 5, HCCL_SYSTEM = 8, HCCL_TIMEOUT = 9 };
enum { COLLECTIVE, DIRECT, CHANNELS }; /* each channel keeps its own order */
enum { MAX_PREFIX = 1024 };

typedef struct {
    char prefix[MAX_PREFIX]; /* of the paths of its messages */
    int size, rank;
    uint64_t sent[CHANNELS][MAX_CARDS], received[CHANNELS][MAX_CARDS];
} Communicator;

/* Sender and receiver must agree on all of it. It has no padding, so memcmp compares it. */
typedef struct { char call[24]; int channel, type, op, root; uint64_t bytes; } Label;

/* Sending never waits. Receiving does, on the calling thread, because the emulator's streams are synchronous. */
int send_message(Communicator *self, int to, Label label, const void *data);
int receive_message(Communicator *self, int from, Label label, void *data);
