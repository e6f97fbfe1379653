/* The aclnn kernels that torch_npu's own copy code calls: copy, cast, zero and fill.
 * XGetWorkspaceSize captures the arguments, and X runs them, on the task queue's thread if that is on. */
#include <complex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

enum { MAX_RANK = 64, BFLOAT16 = 27, COMPLEX32 = 33 };
typedef long double complex Number; /* holds every int64 exactly */
typedef struct { int rank, dtype; int64_t size[MAX_RANK], stride[MAX_RANK]; char *data; } Tensor; /* byte strides */
typedef struct { int dtype; _Alignas(16) char bytes[16]; } Scalar;
typedef struct { Tensor to, from; Scalar constant; } Job;

#define C_TYPES(X)                                                                                          \
    X(0, float) X(1, _Float16) X(2, int8_t) X(3, int32_t) X(4, uint8_t) X(6, int16_t) X(7, uint16_t)        \
    X(8, uint32_t) X(9, int64_t) X(10, uint64_t) X(11, double) X(12, _Bool) X(16, float complex)            \
    X(17, double complex)

int width(int dtype) {
#define X(id, type) if (dtype == id) return sizeof(type);
    C_TYPES(X)
#undef X
    return dtype == BFLOAT16 ? 2 : dtype == COMPLEX32 ? 4 : 1;
}

static int is_convertible(int dtype) {
#define X(id, type) if (dtype == id) return 1;
    C_TYPES(X)
#undef X
    return dtype == BFLOAT16;
}

typedef union { uint32_t bits; float value; } Float;

static Number load(int dtype, const char *at) {
#define X(id, type) if (dtype == id) return *(const type *)at;
    C_TYPES(X)
#undef X
    return (Float){.bits = (uint32_t)(*(const uint16_t *)at) << 16}.value;
}

static void store(int dtype, char *at, Number number) {
    if (dtype == 4) number = (uint8_t)(int64_t)number; /* negative values wrap, as in PyTorch */
#define X(id, type) if (dtype == id) { *(type *)at = number; return; }
    C_TYPES(X)
#undef X
    Float wide = {.value = creall(number)};
    *(uint16_t *)at = wide.value != wide.value ? 0x7fc0 : (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;
}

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
    if (!to) return fail(E_NULL_TENSOR, "stand-in: null tensor");
    int dtype = from ? from->dtype : scalar ? scalar->dtype : to->dtype;
    if (dtype != to->dtype && !(is_convertible(dtype) && is_convertible(to->dtype)))
        return fail(E_BAD_TENSOR, "stand-in: no conversion from type %d to type %d", dtype, to->dtype);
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
    if (dimension < job->to.rank) {
        for (int64_t i = 0; i < job->to.size[dimension]; i++)
            copy(job, dimension + 1, to + i * job->to.stride[dimension], from + i * job->from.stride[dimension]);
    } else if (job->from.dtype == job->to.dtype) {
        memmove(to, from, width(job->to.dtype));
    } else {
        store(job->to.dtype, to, load(job->from.dtype, from));
    }
}

static atomic_int planted_failure;
static atomic_long kernels_run;
void standInFailNextKernel(int code) { planted_failure = code; }
long standInKernelsRun(void) { return kernels_run; }

static int replay(void *data) {
    Job *job = data;
    copy(job, 0, job->to.data, job->from.data);
    return 0;
}

static int run(Job *job, void *stream) {
    if (standInCapture(stream, replay, job)) return 0;
    int code = atomic_exchange(&planted_failure, 0);
    if (!code) {
        copy(job, 0, job->to.data, job->from.data);
        kernels_run++;
    }
    free(job);
    return code ? fail(code, "stand-in: this kernel was told to fail") : 0;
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
    if (!real || !to || real->data != to->data) return fail(E_UNSUPPORTED, "stand-in: aclnnComplex works in place only");
    Tensor second_halves = *real;
    second_halves.data += width(real->dtype);
    return plan(&second_halves, imaginary, NULL, workspace, job);
}
int aclnnComplex(void *workspace, uint64_t size, Job *job, void *stream) { TRACE; return run(job, stream); }
