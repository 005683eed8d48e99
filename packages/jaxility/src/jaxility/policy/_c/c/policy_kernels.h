/* What a policy is made of: the exponential and its kin, dense layers, and reductions. */
#ifndef POLICY_KERNELS_H
#define POLICY_KERNELS_H

#include "policy_lanes.h"

INLINE floats limited(floats x, float low, float high) {
    return choose(x < low, splat(low), choose(x > high, splat(high), x));
}

/* Splits e^x into 2 * half * (1 + the result), for x from -86.6 to 89. The whole power of two would
 * overflow before e^x does. */
INLINE floats split_exponential(floats x, floats *half) {
    /* Adding this rounds to a whole number, which is left in the low bits. */
    const float shift = 0x1.8p23f;
    either power = {x * 1.44269504f + shift};
    const floats n = power.values - shift;
    power.bits = (power.bits + 126) << 23;
    *half = power.values;

    /* ln 2 in two parts, the first short enough for its product to be exact. Then Taylor's series,
     * which is within rounding for |r| <= ln 2 / 2. */
    const floats r = x - n * 0x1.62e4p-1f - n * 0x1.7f7d1cp-20f, square = r * r;
    const floats high = (1.f / 720) + r * (1.f / 5040), middle = (1.f / 24) + r * (1.f / 120);
    return r + square * (0.5f + r * (1.f / 6) + square * (middle + square * high));
}

INLINE floats exponential(floats x) {
    floats half;
    const floats rest = split_exponential(limited(x, -86.6f, 89), &half);
    return choose(x < -86.6f, splat(0), (2 + 2 * rest) * half);
}

INLINE floats exponential_less_one(floats x) {
    floats half;
    const floats rest = split_exponential(limited(x, -20, 89), &half);
    return 2 * (half * rest + (half - 0.5f));
}

INLINE floats hyperbolic_tangent(floats x) {
    floats half;
    const floats rest = split_exponential(2 * limited(x, -10, 10), &half);
    const floats rise = half * rest + (half - 0.5f);
    return rise / (rise + 1);
}

/* Enough independent sums to hide the latency of a multiply-add. */
#define SUMS 8

/* `width` vectors of outputs. If that leaves sums to spare, they share out the inputs. */
INLINE void panel(float *y, const float *x, const float *w, int inputs, int width) {
    const int ways = SUMS / width, shared = inputs - inputs % ways;
    floats sums[SUMS];
    UNROLL
    for (int s = 0; s < SUMS; ++s) {
        sums[s] = splat(0);
    }
    for (int i = 0; i < shared; i += ways, w += ways * width * POLICY_LANES) {
        UNROLL
        for (int s = 0; s < ways * width; ++s) {
            sums[s] += x[i + s / width] * load(&w[s * POLICY_LANES]);
        }
    }
    UNROLL
    for (int s = 0; s < (inputs - shared) * width; ++s) {
        sums[s] += x[shared + s / width] * load(&w[s * POLICY_LANES]);
    }
    UNROLL
    for (int s = ways * width - 1; s >= width; --s) {
        sums[(s / width - 1) / 2 * width + s % width] += sums[s];
    }
    UNROLL
    for (int s = 0; s < width; ++s) {
        store(&y[s * POLICY_LANES], sums[s]);
    }
}

/* y = x w. The columns of `w` are padded to whole vectors and cut into panels of SUMS vectors, each
 * stored row by row. The padding is written to `y` as well. */
INLINE void dense(float *y, const float *x, const float *w, int inputs, int outputs) {
    const int vectors = (outputs + POLICY_LANES - 1) / POLICY_LANES;
    const int whole = vectors / SUMS * SUMS * POLICY_LANES;
    for (int j = 0; j < whole; j += SUMS * POLICY_LANES) {
        panel(&y[j], x, &w[j * inputs], inputs, SUMS);
    }
    if (vectors % SUMS) {
        panel(&y[whole], x, &w[whole * inputs], inputs, vectors % SUMS);
    }
}

INLINE float total(const float *x, int count) {
    const int whole = count - count % POLICY_LANES;
    floats sums = splat(0);
    float sum = 0;
    for (int i = 0; i < whole; i += POLICY_LANES) {
        sums += load(&x[i]);
    }
    for (int i = whole; i < count; ++i) {
        sum += x[i];
    }
    UNROLL
    for (int i = 0; i < POLICY_LANES; ++i) {
        sum += LANE(sums, i);
    }
    return sum;
}

INLINE float highest(float a, float b) {
    return a > b || a != a ? a : b;
}

typedef struct {
    float value, place, seen;
} leader;

/* The first of the largest leads, or else the first NaN. */
INLINE void consider(leader *best, float value) {
    if (best->value == best->value && !(value <= best->value)) {
        best->value = value;
        best->place = best->seen;
    }
    ++best->seen;
}

#endif
