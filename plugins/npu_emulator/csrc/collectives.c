/* HCCL's collectives, and its send and receive. */
#include <stdlib.h>
#include <string.h>

#include "messages.h"

enum { SUM, PRODUCT, MAX, MIN, MOVE };
enum { INT8, INT16, INT32, FP16, FP32, INT64, UINT64, UINT8, UINT16, UINT32, FP64, BF16 };
enum { ACL_INT64 = 9, ACL_DOUBLE = 11, EVERY = -1 };
typedef uint64_t Count;

/* HCCL numbers its types differently from ACL. torch_npu uses no later one that is wider than a byte. */
static const int ACL_TYPES[] = {2, 6, 3, 1, 0, 9, 10, 4, 7, 8, 11, 27};
static int bytes_in(int type) { return type <= BF16 ? width(ACL_TYPES[type]) : 1; }

/* By HCCL's manual for Atlas A2, A3 and A5. `uneven` is for HcclReduceScatterV, which takes less. */
static int can_reduce(int type, int op, int uneven) {
    const char *chip = setting("NPU_EMULATOR_SOC", "Ascend910B4");
    int a5 = !strncmp(chip, "Ascend950", 9), a3 = !strncmp(chip, "Ascend910_", 10);
    if (op == PRODUCT && (type == INT16 || type == BF16 || (uneven && !a5))) return 0;
    if (type == UINT64 || type == FP64) return a5 && !uneven;
    if (type == INT64) return a5 || a3 || !uneven;
    return type <= FP32 || type == BF16;
}

/* Each step rounds to the type, and the steps go in the order of the ranks. */
static void combine(int type, int op, char *total, const char *part, Count count) {
#define COMBINE(Number, wide)                                                                     \
    for (Count i = 0; i < count; i++, total += step, part += step) {                              \
        Number a, b;                                                                              \
        convert_element(wide, (char *)&a, narrow, total);                                         \
        convert_element(wide, (char *)&b, narrow, part);                                          \
        if (op == SUM) a += b;                                                                    \
        else if (op == PRODUCT) a *= b;                                                           \
        else if (b != b || (op == MAX ? b > a : b < a)) a = b;                                    \
        convert_element(narrow, total, wide, (char *)&a);                                         \
    }
    int narrow = ACL_TYPES[type], step = bytes_in(type);
    if (type == FP16 || type == FP32 || type == FP64 || type == BF16) COMBINE(double, ACL_DOUBLE)
    else if (type == UINT64) COMBINE(uint64_t, narrow)
    else COMBINE(int64_t, ACL_INT64)
}

/* The elements of a buffer that belong to each peer: from lists, or `count` every `step`, for `only` one or EVERY. */
typedef struct { char *data; Count count, step; int only; const Count *counts, *starts; } Parts;
#define WHOLE(data, count, only) ((Parts){data, count, 0, only})
#define CHUNKS(data, count) ((Parts){data, count, count, EVERY})
#define LISTED(data, counts, starts) ((Parts){data, 0, 0, EVERY, counts, starts})

static Count count_for(Parts parts, int peer) {
    return parts.counts ? parts.counts[peer] : parts.only == EVERY || parts.only == peer ? parts.count : 0;
}
static char *start_for(Parts parts, int peer, int type) {
    return parts.data + (parts.starts ? parts.starts[peer] : peer * parts.step) * bytes_in(type);
}

/* This runs in the task queue, where an error would end the use of the card. So the gap is only recorded. */
static int is_captured(const char *call, void *stream) {
    return npuEmulatorIsCapturing(stream) && not_emulated("capture a collective in a graph", call);
}

/* Every collective is one exchange in which each rank hears from all, so ranks that disagree are always noticed. */
static int exchange(Communicator *self, void *stream, Label label, Parts out, Parts in) {
    trace(label.call);
    if (is_captured(label.call, stream)) return 0;
    if (label.op != MOVE && !can_reduce(label.type, label.op, out.counts != NULL))
        return fail(HCCL_UNSUPPORTED, "emulator: %s does not support op %d for type %d", label.call, label.op, label.type);
    int code = 0;
    for (int peer = 0; peer < self->size && !code; peer++) {
        label.bytes = count_for(out, peer) * bytes_in(label.type);
        code = send_message(self, peer, label, start_for(out, peer, label.type));
    }
    for (int peer = 0; peer < self->size && !code; peer++) {
        label.bytes = count_for(in, peer) * bytes_in(label.type);
        char *to = start_for(in, peer, label.type);
        if (label.op == MOVE || peer == 0) {
            code = receive_message(self, peer, label, to);
            continue;
        }
        char *part = malloc(label.bytes + 1);
        code = part ? receive_message(self, peer, label, part) : HCCL_SYSTEM;
        if (!code) combine(label.type, label.op, to, part, count_for(in, peer));
        free(part);
    }
    return code;
}

#define DEFINE(name, op, root, out, in, ...)                                                   \
    int name(__VA_ARGS__, Communicator *self, void *stream) {                                  \
        return exchange(self, stream, (Label){#name, COLLECTIVE, type, op, root}, out, in);    \
    }
#define AT_ROOT (self->rank == root ? count : 0)

DEFINE(HcclAllReduce, op, EVERY, WHOLE(from, count, EVERY), WHOLE(to, count, EVERY),
       void *from, void *to, Count count, int type, int op)
DEFINE(HcclReduce, op, root, WHOLE(from, count, root), WHOLE(to, AT_ROOT, EVERY),
       void *from, void *to, Count count, int type, int op, int root)
DEFINE(HcclBroadcast, MOVE, root, WHOLE(data, AT_ROOT, EVERY), WHOLE(data, count, root),
       void *data, Count count, int type, int root)
DEFINE(HcclScatter, MOVE, root, CHUNKS(from, AT_ROOT), WHOLE(to, count, root),
       void *from, void *to, Count count, int type, int root)
DEFINE(HcclAllGather, MOVE, EVERY, WHOLE(from, count, EVERY), CHUNKS(to, count),
       void *from, void *to, Count count, int type)
DEFINE(HcclAllGatherV, MOVE, EVERY, WHOLE(from, count, EVERY), LISTED(to, counts, starts),
       void *from, Count count, void *to, Count *counts, Count *starts, int type)
DEFINE(HcclReduceScatter, op, EVERY, CHUNKS(from, count), WHOLE(to, count, EVERY),
       void *from, void *to, Count count, int type, int op)
DEFINE(HcclReduceScatterV, op, EVERY, LISTED(from, counts, starts), WHOLE(to, count, EVERY),
       void *from, Count *counts, Count *starts, void *to, Count count, int type, int op)
DEFINE(HcclAlltoAll, MOVE, EVERY, CHUNKS(from, sent), CHUNKS(to, received),
       void *from, Count sent, int type, void *to, Count received, int same_type)
DEFINE(HcclAlltoAllV, MOVE, EVERY, LISTED(from, sent, sent_starts), LISTED(to, received, received_starts),
       void *from, Count *sent, Count *sent_starts, int type, void *to, Count *received, Count *received_starts,
       int same_type)

/* `counts` has a row for each sender and a column for each receiver. The parts of a buffer follow each other. */
int HcclAlltoAllVC(void *from, Count *counts, int type, void *to, int same_type, Communicator *self, void *stream) {
    Count *sent = counts + self->rank * self->size, received[MAX_CARDS], starts[2][MAX_CARDS + 1] = {0};
    for (int peer = 0; peer < self->size; peer++) {
        received[peer] = counts[peer * self->size + self->rank];
        starts[0][peer + 1] = starts[0][peer] + sent[peer];
        starts[1][peer + 1] = starts[1][peer] + received[peer];
    }
    return HcclAlltoAllV(from, sent, starts[0], type, to, received, starts[1], same_type, self, stream);
}

/* Between the start and the end of a group, each receive is put off, so that its order among the sends is free. */
typedef struct Receive { struct Receive *next; Communicator *self; int from; Label label; void *data; } Receive;
static Receive *put_off, **end_of_list = &put_off;
static int open_groups;

int HcclGroupStart(void) { TRACE; open_groups++; return 0; }

int HcclGroupEnd(void) {
    TRACE;
    if (--open_groups) return 0;
    int code = 0;
    for (Receive *first; (first = put_off); free(first)) {
        if (!code) code = receive_message(first->self, first->from, first->label, first->data);
        put_off = first->next;
    }
    end_of_list = &put_off;
    return code;
}

static Label direct(int type, Count count) {
    return (Label){"HcclSend or HcclRecv", DIRECT, type, MOVE, EVERY, count * bytes_in(type)};
}

int HcclSend(void *data, Count count, int type, int to, Communicator *self, void *stream) {
    TRACE;
    return is_captured(__func__, stream) ? 0 : send_message(self, to, direct(type, count), data);
}

int HcclRecv(void *data, Count count, int type, int from, Communicator *self, void *stream) {
    TRACE;
    if (is_captured(__func__, stream)) return 0;
    if (!open_groups) return receive_message(self, from, direct(type, count), data);
    Receive *later = malloc(sizeof *later);
    if (!later) return HCCL_SYSTEM;
    *later = (Receive){NULL, self, from, direct(type, count), data};
    *end_of_list = later;
    end_of_list = &later->next;
    return 0;
}

typedef struct { int receives; void *data; Count count; int type, peer; } BatchItem;
int HcclBatchSendRecv(BatchItem *item, uint32_t count, Communicator *self, void *stream) {
    int code = HcclGroupStart();
    for (; count-- && !code; item++)
        code = (item->receives ? HcclRecv : HcclSend)(item->data, item->count, item->type, item->peer, self, stream);
    int end_code = HcclGroupEnd();
    return code ?: end_code;
}
