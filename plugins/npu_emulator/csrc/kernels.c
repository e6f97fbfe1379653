/* The aclnn kernels that torch_npu's own copy and collective code calls: copy, cast, zero, fill and pad.
 * XGetWorkspaceSize captures the arguments, and X runs them, on the task queue's thread if that is on. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"

enum { MAX_RANK = 64 };
typedef struct { int rank, dtype; int64_t size[MAX_RANK], stride[MAX_RANK]; char *data; } Tensor; /* byte strides */
typedef struct { int dtype; _Alignas(16) char bytes[16]; } Scalar;
typedef struct { Tensor to, from; Scalar constant; } Job;

Tensor *aclCreateTensor(const int64_t *size, uint64_t rank, int dtype, const int64_t *stride, int64_t offset,
                        int format, const int64_t *storage_size, uint64_t storage_rank, char *data) {
    Tensor *tensor = rank <= MAX_RANK ? malloc(sizeof *tensor) : NULL;
    if (!tensor) return NULL;
    *tensor = (Tensor){.rank = rank, .dtype = dtype, .data = data + offset * width(dtype)};
    for (uint64_t d = 0; d < rank; d++) {
        tensor->size[d] = size[d];
        tensor->stride[d] = stride[d] * width(dtype);
    }
    return tensor;
}

Scalar *aclCreateScalar(void *value, int dtype) {
    Scalar *scalar = malloc(sizeof *scalar);
    if (!scalar) return NULL;
    scalar->dtype = dtype;
    memcpy(scalar->bytes, value, width(dtype));
    return scalar;
}

int aclDestroyTensor(void *tensor) { free(tensor); return 0; }
int aclDestroyScalar(void *scalar) { free(scalar); return 0; }

/* Every kernel is a copy. The source is a tensor, broadcast from the right, or a scalar, or else zero. */
static int plan(Tensor *to, Tensor *from, Scalar *scalar, uint64_t *workspace, Job **out) {
    if (!to) return fail(E_NULL_TENSOR, "emulator: null tensor");
    int dtype = from ? from->dtype : scalar ? scalar->dtype : to->dtype;
    if (dtype != to->dtype && !(is_convertible(dtype) && is_convertible(to->dtype)))
        return not_emulated("cast this dtype", "a type of 8 bits or fewer");
    for (int d = to->rank - 1, f = from ? from->rank - 1 : -1; f >= 0; d--, f--)
        if (from->size[f] != 1 && (d < 0 || from->size[f] != to->size[d]))
            return fail(E_BAD_TENSOR, "emulator: the shape of the source does not broadcast to that of the destination");
    Job *job = calloc(1, sizeof *job);
    if (!job) return E_NO_MEMORY;
    job->to = *to;
    job->from.dtype = dtype;
    job->from.data = from ? from->data : job->constant.bytes;
    if (scalar) job->constant = *scalar;
    for (int d = to->rank - 1, f = from ? from->rank - 1 : -1; d >= 0 && f >= 0; d--, f--)
        job->from.stride[d] = from->size[f] == 1 ? 0 : from->stride[f];
    *workspace = 0;
    *out = job;
    return 0;
}

static void copy(const Job *job, int dimension, char *to, const char *from) {
    int same_type = job->from.dtype == job->to.dtype, bytes = width(job->to.dtype);
    if (dimension == job->to.rank) {
        if (same_type) memmove(to, from, bytes);
        else convert_element(job->to.dtype, to, job->from.dtype, from);
        return;
    }
    int64_t size = job->to.size[dimension], to_step = job->to.stride[dimension], from_step = job->from.stride[dimension];
    if (same_type && dimension == job->to.rank - 1 && to_step == bytes && from_step == bytes) {
        memmove(to, from, size * bytes);
        return;
    }
    for (int64_t i = 0; i < size; i++) copy(job, dimension + 1, to + i * to_step, from + i * from_step);
}

static int replay(void *data) {
    Job *job = data;
    copy(job, 0, job->to.data, job->from.data);
    return 0;
}

static int run(Job *job, void *stream) {
    if (npuEmulatorCapture(stream, replay, job)) return 0;
    int code = start_kernel();
    if (!code) copy(job, 0, job->to.data, job->from.data);
    free(job);
    return code;
}

#define KERNEL(name, from, scalar, ...)                                             \
    int name##GetWorkspaceSize(__VA_ARGS__, uint64_t *workspace, Job **job) {       \
        return plan(to, from, scalar, workspace, job);                              \
    }                                                                               \
    int name(void *workspace, uint64_t size, Job *job, void *stream) { TRACE; return run(job, stream); }

KERNEL(aclnnInplaceCopy, from, NULL, Tensor *to, Tensor *from)
KERNEL(aclnnCast, from, NULL, Tensor *from, int dtype, Tensor *to)
KERNEL(aclnnInplaceZero, NULL, NULL, Tensor *to)
KERNEL(aclnnInplaceFillScalar, NULL, value, Tensor *to, Scalar *value)

/* A copy out of a conjugated view ends with this, given the real part of `to` itself. So only `imaginary` moves. */
int aclnnComplexGetWorkspaceSize(Tensor *real, Tensor *imaginary, Tensor *to, uint64_t *workspace, Job **job) {
    *job = NULL;
    if (!real || !to || !to->data || real->data != to->data) return plan_empty_kernel("aclnnComplex");
    Tensor second_halves = *real;
    second_halves.data += width(real->dtype);
    return plan(&second_halves, imaginary, NULL, workspace, job);
}
int aclnnComplex(void *workspace, uint64_t size, Job *job, void *stream) {
    TRACE;
    return job ? run(job, stream) : run_empty_kernel("aclnnComplex");
}

typedef struct { uint64_t count; int64_t values[]; } IntArray;
IntArray *aclCreateIntArray(const int64_t *values, uint64_t count) {
    IntArray *array = malloc(sizeof *array + count * sizeof *values);
    if (!array) return NULL;
    array->count = count;
    memcpy(array->values, values, count * sizeof *values);
    return array;
}
int aclDestroyIntArray(IntArray *array) { free(array); return 0; }

/* all_gather pads the end of a row by a direct call, which no Python code sees. That is a fill, and then a copy. */
int aclnnConstantPadNdGetWorkspaceSize(Tensor *from, IntArray *pad, Scalar *value, Tensor *to, uint64_t *workspace,
                                       Job ***jobs) {
    *jobs = NULL;
    int pads_the_end = from && from->rank && pad && pad->count == 2 && !pad->values[0] && pad->values[1] >= 0;
    if (is_watched() || !pads_the_end) return plan_empty_kernel("aclnnConstantPadNd");
    Tensor start = *to;
    start.size[to->rank - 1] = from->size[from->rank - 1];
    if (!(*jobs = calloc(2, sizeof **jobs))) return E_NO_MEMORY;
    return plan(to, NULL, value, workspace, *jobs) ?: plan(&start, from, NULL, workspace, *jobs + 1);
}
int aclnnConstantPadNd(void *workspace, uint64_t size, Job **jobs, void *stream) {
    if (!jobs) return run_empty_kernel("aclnnConstantPadNd");
    TRACE;
    int code = run(jobs[0], stream) ?: run(jobs[1], stream);
    free(jobs);
    return code;
}
