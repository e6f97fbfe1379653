/* The older operator interface. Only torch_npu's own copies compute here: between formats, and between cards. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

enum { MAX_RANK = 64, NC1HWC0 = 3, FRACTAL_Z = 4, FRACTAL_NZ = 29, NDC1HWC0 = 32, ROWS = 16 };
typedef struct { int rank, format, width; int64_t size[MAX_RANK], tile; } Description; /* tile: the storage's last side */
typedef struct { char *data; size_t bytes; } Buffer;

Description *aclCreateTensorDesc(int dtype, int rank, const int64_t *size, int format) {
    Description *made = rank <= MAX_RANK ? calloc(1, sizeof *made) : NULL;
    if (!made) return NULL;
    made->rank = rank;
    made->format = format;
    for (int d = 0; d < rank; d++) made->size[d] = size[d];
    made->width = width(dtype);
    return made;
}

/* NCHW, NHWC, ND, NDHWC and NCDHW only name axes. */
static int is_base_format(int format) { return format <= 2 || format == 27 || format == 30; }
static int private_format_seen;
int npuEmulatorPrivateFormatSeen(void) { return private_format_seen; }

int aclSetTensorFormat(Description *tensor, int format) {
    private_format_seen |= !is_base_format(format);
    tensor->format = format;
    return 0;
}
int aclSetTensorShape(Description *tensor, int rank, const int64_t *size) { tensor->tile = rank ? size[rank - 1] : 1; return 0; }
void aclDestroyTensorDesc(Description *tensor) { free(tensor); }

Buffer *aclCreateDataBuffer(void *data, size_t bytes) {
    Buffer *made = malloc(sizeof *made);
    if (made) *made = (Buffer){data, bytes};
    return made;
}
int aclDestroyDataBuffer(Buffer *buffer) { free(buffer); return 0; }

static int64_t product(const Description *tensor, int from) {
    int64_t count = 1;
    for (int d = from; d < tensor->rank; d++) count *= tensor->size[d];
    return count;
}

static int64_t tiles(int64_t count, int64_t tile) { return (count + tile - 1) / tile; }

/* Where the storage holds element `i` of the contiguous tensor. -1 for a format or a rank that is not served. */
static int64_t position(const Description *tensor, int64_t i) {
    const int64_t *size = tensor->size, tile = tensor->tile;
    int rank = tensor->rank, format = tensor->format;
    if (is_base_format(format)) return i;
    if (format == FRACTAL_NZ && rank >= 2) {
        int64_t rows = size[rank - 2], columns = size[rank - 1], row = i / columns % rows, column = i % columns;
        int64_t strip = i / columns / rows * tiles(columns, tile) + column / tile;
        return (strip * tiles(rows, ROWS) * ROWS + row) * tile + column % tile;
    }
    if (rank != (format == NDC1HWC0 ? 5 : 4)) return -1;
    int64_t plane = product(tensor, rank - 2), depth = product(tensor, 2) / plane, groups = tiles(size[1], tile);
    int64_t at = i % plane, d = i / plane % depth, c = i / plane / depth % size[1], n = i / plane / depth / size[1];
    if (format == FRACTAL_Z) return ((c / tile * plane + at) * tiles(size[0], ROWS) * ROWS + n) * tile + c % tile;
    if (format == NC1HWC0 || format == NDC1HWC0) return (((n * depth + d) * groups + c / tile) * plane + at) * tile + c % tile;
    return -1;
}

static int convert(Description **from, Buffer **source, Description **to, Buffer **target) {
    size_t bytes = to[0]->width;
    for (int64_t i = 0; i < product(to[0], 0); i++) {
        int64_t read = position(from[0], i), write = position(to[0], i);
        if (read < 0 || write < 0) {
            not_emulated("compute in a private format", "a conversion of this format and rank");
            return 0; /* an error in the task queue would end the use of the card */
        }
        if ((read + 1) * bytes > source[0]->bytes || (write + 1) * bytes > target[0]->bytes)
            return fail(E_BAD_TENSOR, "emulator: Identity would go past the end of a buffer");
        memcpy(target[0]->data + write * bytes, source[0]->data + read * bytes, bytes);
    }
    return 0;
}

/* Four inputs describe a view: its memory, and lists of its sizes, strides and offset. The address of element `i`. */
static char *element(Buffer **view, size_t bytes, int64_t i) {
    const int64_t *size = (int64_t *)view[1]->data, *stride = (int64_t *)view[2]->data;
    int64_t at = *(int64_t *)view[3]->data;
    for (int d = view[1]->bytes / sizeof *size; d--; i /= size[d]) at += i % size[d] * stride[d];
    return view[0]->data + at * bytes;
}

/* Writes the view `from` to the view `to`, or if that is NULL, to `dense`. */
static int copy_view(Buffer **from, Buffer **to, Buffer *dense, size_t bytes) {
    int64_t count = 1;
    for (size_t d = 0; d < from[1]->bytes / sizeof count; d++) count *= ((int64_t *)from[1]->data)[d];
    for (int64_t i = 0; i < count; i++)
        memcpy(to ? element(to, bytes, i) : dense->data + i * bytes, element(from, bytes, i), bytes);
    return 0;
}

int aclopCompileAndExecute(const char *op, int inputs, Description **from, Buffer **source, int outputs,
                           Description **to, Buffer **target) {
    TRACE;
    /* A clone in a private format is a slice of everything. */
    if (!strcmp(op, "Identity") || (!strcmp(op, "Slice") && product(from[0], 0) == product(to[0], 0)))
        return convert(from, source, to, target);
    if (!strcmp(op, "ViewCopy")) return copy_view(source + 4, source, NULL, to[0]->width);
    if (!strcmp(op, "AsStrided")) return copy_view(source, NULL, target[0], to[0]->width);
    /* This runs in the task queue, where an error would end the use of the card. The gap is recorded all the same. */
    return plan_empty_kernel(op) ? 0 : run_empty_kernel(op);
}

int aclopCompileAndExecuteV2(const char *op, int inputs, Description **from, Buffer **source, int outputs,
                             Description **to, Buffer **target) {
    return aclopCompileAndExecute(op, inputs, from, source, outputs, to, target);
}
