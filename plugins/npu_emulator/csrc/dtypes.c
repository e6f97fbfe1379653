/* ACL's data types, and casts between them. float16 is converted by arithmetic: gcc has _Float16 only from 12 on. */
#include <complex.h>
#include <math.h>
#include <stdint.h>

#include "emulator.h"

enum { FLOAT16 = 1, BFLOAT16 = 27, COMPLEX32 = 33 };
typedef long double complex Number; /* holds every int64 exactly */
typedef union { uint32_t bits; float value; } Float;

#define NARROW_INTEGERS(X) X(2, int8_t) X(3, int32_t) X(4, uint8_t) X(6, int16_t) X(7, uint16_t) X(8, uint32_t)
#define C_TYPES(X)                                                                                          \
    NARROW_INTEGERS(X) X(0, float) X(9, int64_t) X(10, uint64_t) X(11, double) X(12, _Bool)                 \
    X(16, float complex) X(17, double complex)

int width(int dtype) {
#define X(id, type) if (dtype == id) return sizeof(type);
    C_TYPES(X)
#undef X
    return dtype == FLOAT16 || dtype == BFLOAT16 ? 2 : dtype == COMPLEX32 ? 4 : 1;
}

int is_convertible(int dtype) {
#define X(id, type) if (dtype == id) return 1;
    C_TYPES(X)
#undef X
    return width(dtype) > 1;
}

static float from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                : ldexpf(fraction, -24);
    return bits >> 15 ? -size : size;
}

static uint16_t to_float16(float value) {
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    float size = fabsf(value);
    if (isnan(value)) return sign | 0x7e00;
    if (size >= 65520) return sign | 0x7c00;
    int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
    /* A fraction that rounds up to the next power of two carries into the exponent. */
    return sign | (((exponent + 14) << 10) + (int)rintf(ldexpf(size, 10 - exponent)));
}

static uint16_t to_bfloat16(float value) {
    Float wide = {.value = value};
    return isnan(value) ? 0x7fc0 : (wide.bits + 0x7fff + (wide.bits >> 16 & 1)) >> 16;
}

static Number load(int dtype, const char *at) {
    const uint16_t *halves = (const uint16_t *)at;
#define X(id, type) if (dtype == id) return *(const type *)at;
    C_TYPES(X)
#undef X
    if (dtype == BFLOAT16) return (Float){.bits = (uint32_t)halves[0] << 16}.value;
    return CMPLXL(from_float16(halves[0]), dtype == COMPLEX32 ? from_float16(halves[1]) : 0);
}

static void store(int dtype, char *at, Number number) {
    uint16_t *halves = (uint16_t *)at;
    /* Through int64, so that a value out of range wraps. */
#define X(id, type) if (dtype == id) { *(type *)at = (type)(int64_t)creall(number); return; }
    NARROW_INTEGERS(X)
#undef X
#define X(id, type) if (dtype == id) { *(type *)at = number; return; }
    C_TYPES(X)
#undef X
    halves[0] = dtype == BFLOAT16 ? to_bfloat16(creall(number)) : to_float16(creall(number));
    if (dtype == COMPLEX32) halves[1] = to_float16(cimagl(number));
}

void convert_element(int to_dtype, char *to, int from_dtype, const char *from) {
    store(to_dtype, to, load(from_dtype, from));
}
