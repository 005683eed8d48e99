/* POLICY_LANES floats at a time, and plain C99 when that is 1. As in JAX, every function here
 * passes a NaN on, so that the guard sees it. */
#ifndef POLICY_LANES_H
#define POLICY_LANES_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) ||                                     \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math and its unsafe parts would break this controller's policy"
#elif defined(__clang__) && __clang_major__ >= 12
#pragma clang fp reassociate(off)
#endif

#ifdef __GNUC__
#define UNROLL _Pragma("GCC unroll 8")
#define INLINE static inline __attribute__((always_inline, unused))
#define ALIGNED __attribute__((aligned(sizeof(floats))))
#else
#define UNROLL
#define INLINE static inline
#define ALIGNED
#endif

#if POLICY_LANES > 1
#pragma GCC diagnostic ignored "-Wpsabi" /* no vector leaves the file */
typedef float floats __attribute__((vector_size(4 * POLICY_LANES)));
typedef uint32_t words __attribute__((vector_size(4 * POLICY_LANES)));
typedef int32_t tests __attribute__((vector_size(4 * POLICY_LANES)));
#define LANE(v, i) ((v)[i])
#else
typedef float floats;
typedef uint32_t words;
typedef int tests;
#define LANE(v, i) ((&(v))[(i) * 0])
#endif

typedef union {
    floats values;
    words bits;
} either;

INLINE floats splat(float value) {
    const floats zero = {0};
    return value - zero;
}

#if POLICY_LANES > 1
INLINE floats load(const float *from) {
    floats value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(float *to, floats value) {
    memcpy(to, &value, sizeof value);
}

INLINE floats choose(tests test, floats yes, floats no) {
    return (floats)((test & (tests)yes) | (~test & (tests)no));
}
#else
INLINE floats load(const float *from) {
    return *from;
}

INLINE void store(float *to, floats value) {
    *to = value;
}

INLINE floats choose(tests test, floats yes, floats no) {
    return test ? yes : no;
}
#endif

INLINE floats truth(tests test) {
    return choose(test, splat(1), splat(0));
}

INLINE floats larger(floats a, floats b) {
    return choose((a > b) | (a != a), a, b);
}

INLINE floats smaller(floats a, floats b) {
    return choose((a < b) | (a != a), a, b);
}

INLINE floats signum(floats a) {
    return choose(a > 0, splat(1), choose(a < 0, splat(-1), a));
}

INLINE floats magnitude(floats a) {
    either e = {a};
    e.bits &= 0x7FFFFFFFu;
    return e.values;
}

/* The C library takes the lanes one at a time. */
INLINE floats each(float (*function)(float), floats a) {
    UNROLL
    for (int i = 0; i < POLICY_LANES; ++i) {
        LANE(a, i) = function(LANE(a, i));
    }
    return a;
}

INLINE floats each_pair(float (*function)(float, float), floats a, floats b) {
    UNROLL
    for (int i = 0; i < POLICY_LANES; ++i) {
        LANE(a, i) = function(LANE(a, i), LANE(b, i));
    }
    return a;
}

#endif
