/* LANES reals at a time: one source for SSE, AVX and NEON, and plain C99 when LANES is 1. */
#ifndef VECTOR_H
#define VECTOR_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "config.h"

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math would remove the checks for NaN that keep this controller's input safe"
#elif defined(__ASSOCIATIVE_MATH__)
#error "-fassociative-math and -funsafe-math-optimizations would break this controller's sine"
#elif defined(__clang__) && __clang_major__ >= 12
#pragma clang fp reassociate(off) /* Clang has no macro to refuse it by */
#endif

#if SINGLE_PRECISION
typedef float real;
#define BY_PRECISION(wide, narrow) ((real)(narrow))
#define LIBM(name) name##f
#else
typedef double real;
#define BY_PRECISION(wide, narrow) (wide)
#define LIBM(name) name
#endif
#define EPSILON BY_PRECISION(DBL_EPSILON, FLT_EPSILON)
/* The error of a short computation, relative to its terms. */
#define ROUND_OFF (BY_PRECISION(16, 4) * EPSILON)

#define VECTORS(count) (((count) + LANES - 1) / LANES)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
/* The size of the parts, when `count` is cut evenly into as few as are within `most`. */
#define EVEN_PART(count, most) (((count) - 1) / (((count) - 1) / (most) + 1) + 1)
#define PADDED(count) (VECTORS(count) * LANES)

#ifdef __GNUC__
#define UNROLL _Pragma("GCC unroll 128")
#define DO_NOT_UNROLL _Pragma("GCC unroll 1")
/* Stops the compiler from keeping more in registers than can fit, which is slow twice over. */
#define FORGET_MEMORY() __asm__ volatile("" ::: "memory")
/* Stops it from working out addresses from this pointer ahead of time, and spilling them. */
#define FORGET(pointer) __asm__("" : "+r"(pointer))
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#else
#define UNROLL
#define DO_NOT_UNROLL
#define FORGET_MEMORY()
#define FORGET(pointer)
#define INLINE static inline
#define NOINLINE static
#endif

#if SMALL_BLOCKS
#define UNROLL_SMALL UNROLL
#else
#define UNROLL_SMALL
#endif

#if LANES > 1
/* No vector crosses the interface, so how one is passed without AVX does not matter. */
#pragma GCC diagnostic ignored "-Wpsabi"
typedef real vec __attribute__((vector_size(LANES * sizeof(real))));
#define LANE(v, i) ((v)[i])
/* `value` in the lanes where `test` holds and zero elsewhere, even if it is NaN there. */
#define WHERE(test, value) ((vec)((test) & (__typeof__(test))(value)))
#else
typedef real vec;
#define LANE(v, i) ((&(v))[(i) * 0])
#define WHERE(test, value) ((test) ? (value) : 0)
#endif

INLINE vec splat(real value) {
    const vec zero = {0};
    return value - zero;
}

/* Where a sum starts. Adding to -0 changes nothing, so the compiler may leave it out. */
#define EMPTY_SUM splat((real) - 0.)

INLINE vec load(const real *from) {
#if LANES > 1
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
#else
    return *from;
#endif
}

INLINE void store(real *to, vec value) {
#if LANES > 1
    memcpy(to, &value, sizeof value);
#else
    *to = value;
#endif
}

INLINE real absolute(real value) {
    return LIBM(fabs)(value);
}

/* These three return `value` if it is NaN. */
INLINE real at_least(real value, real floor) {
    return value < floor ? floor : value;
}

INLINE real at_most(real value, real ceiling) {
    return value > ceiling ? ceiling : value;
}

INLINE real clip(real value, real floor, real ceiling) {
    return at_most(at_least(value, floor), ceiling);
}

INLINE vec vabs(vec value) {
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        LANE(value, i) = absolute(LANE(value, i));
    }
    return value;
}

INLINE vec larger(vec a, vec b) {
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        LANE(b, i) = at_least(LANE(b, i), LANE(a, i));
    }
    return b;
}

INLINE vec smaller(vec a, vec b) {
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        LANE(b, i) = at_most(LANE(b, i), LANE(a, i));
    }
    return b;
}

INLINE real largest(vec value) {
    real most = LANE(value, 0);
    UNROLL
    for (int lane = 1; lane < LANES; ++lane) {
        most = at_least(most, LANE(value, lane));
    }
    return most;
}

/* Exchange the lanes of `a` whose number has this bit with the lanes of `b` whose number lacks it.
 */
INLINE void interleave(vec *a, vec *b, int bit) {
    const vec low = *a, high = *b;
    vec first = {0}, second = {0};
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        LANE(first, i) = i & bit ? LANE(high, i ^ bit) : LANE(low, i);
        LANE(second, i) = i & bit ? LANE(high, i) : LANE(low, i ^ bit);
    }
    *a = first;
    *b = second;
}

#define LANE_BITS ((LANES > 1) + (LANES > 2) + (LANES > 4) + (LANES > 8))

/* Of LANES vectors, in place. */
INLINE void transpose(vec *rows) {
    UNROLL
    for (int level = 0; level < LANE_BITS; ++level) {
        UNROLL
        for (int i = 0; i < LANES; ++i) {
            if (!(i & 1 << level)) {
                interleave(&rows[i], &rows[i | 1 << level], 1 << level);
            }
        }
    }
}

/* The lane_sum of each of LANES vectors, which it overwrites. */
INLINE vec lane_sums(vec *rows) {
    UNROLL
    for (int level = 0; level < LANE_BITS; ++level) {
        UNROLL
        for (int i = 0; i < LANES; ++i) {
            if (i % (2 << level) == 0) {
                interleave(&rows[i], &rows[i | 1 << level], 1 << level);
                rows[i] += rows[i | 1 << level];
            }
        }
    }
    return rows[0];
}

INLINE vec lane_numbers(void) {
    vec numbers = {0};
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        LANE(numbers, i) = (real)i;
    }
    return numbers;
}

INLINE real lane_sum(vec value) {
    real sum = LANE(value, 0);
    UNROLL
    for (int i = 1; i < LANES; ++i) {
        sum += LANE(value, i);
    }
    return sum;
}

#endif
