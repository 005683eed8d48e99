/* Elementary functions of vectors, for the generated model. */
#ifndef ELEMENTARY_H
#define ELEMENTARY_H

#include "vector.h"

INLINE vec map1(real (*function)(real), vec a) {
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        LANE(a, i) = function(LANE(a, i));
    }
    return a;
}

INLINE vec map2(real (*function)(real, real), vec a, vec b) {
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        LANE(a, i) = function(LANE(a, i), LANE(b, i));
    }
    return a;
}

INLINE real signum(real a) {
    return a > 0 ? 1 : a < 0 ? -1 : a;
}

INLINE vec horner(vec x, const real *coefficients, int count) {
    vec sum = splat(coefficients[count - 1]);
    UNROLL
    for (int i = count - 2; i >= 0; --i) {
        sum = sum * x + coefficients[i];
    }
    return sum;
}

/* Adding this pushes the fraction out of the significand, which rounds to the nearest integer. */
INLINE vec nearest(vec value) {
    const real shift = BY_PRECISION(0x1.8p52, 0x1.8p23);
    const vec shifted = value + shift;
    return shifted - shift;
}

/* Chemistry's rates and a network's activations are made of the functions from here to the sine,
 * and libm would take the lanes one at a time. */
#if LANES > 1
#define FRACTION_BITS (SINGLE_PRECISION ? 23 : 52)
/* Added to a power of two's exponent, this leaves it in the last bits as they store it. */
#define EXPONENT_SHIFT BY_PRECISION(0x1p52 + 1023, 0x1p23 + 127)
/* log 2 in two parts; the first is short enough for its products to be exact. */
#define LOG2_HIGH BY_PRECISION(0x1.62e42feep-1, 0x1.63p-1)
#define LOG2_LOW BY_PRECISION(0x1.a39ef35793c76p-33, -0x1.bd0106p-13)
#define IN_EVERY_LANE(test) (lane_sum(WHERE(test, splat(1))) == LANES)

/* Splits e^x, which must be a normal number, into power * (1 + the result). */
INLINE vec split_exponential(vec x, vec *power) {
    typedef __typeof__(x < x) bits;
    const vec doublings = nearest(x * (real)0x1.71547652b82fep0);
    const vec r = x - doublings * LOG2_HIGH - doublings * LOG2_LOW, square = r * r;
    *power = (vec)(((bits)(doublings + EXPONENT_SHIFT) & 0x7ff) << FRACTION_BITS);
    /* Taylor series, within rounding for |r| <= log(2) / 2. Its halves run side by side. */
    static const real even[] = {(real)(1. / 2),     (real)(1. / 24),      (real)(1. / 720),
                                (real)(1. / 40320), (real)(1. / 3628800), (real)(1. / 479001600)};
    static const real odd[] = {(real)(1. / 6),        (real)(1. / 120),
                               (real)(1. / 5040),     (real)(1. / 362880),
                               (real)(1. / 39916800), (real)(1. / 6227020800.)};
    const int terms = SINGLE_PRECISION ? 3 : 6;
    return r + square * (horner(square, even, terms) + r * horner(square, odd, terms));
}

/* Of a positive, normal number. */
INLINE vec normal_logarithm(vec x) {
    typedef __typeof__(x < x) bits;
    /* x = m * 2^doublings, with m within a factor of sqrt(2) of one. */
    const bits exponent = (bits)(x * (real)0x1.6a09e667f3bcdp0) >> FRACTION_BITS;
    const vec m = (vec)((bits)x - (exponent << FRACTION_BITS) + (bits)splat(1));
    const vec doublings =
        (vec)(exponent | (bits)splat(BY_PRECISION(0x1p52, 0x1p23))) - EXPONENT_SHIFT;
    /* log m = 2 atanh s, whose series is then within rounding. */
    static const real terms[] = {(real)(2. / 3),  (real)(2. / 5),  (real)(2. / 7),
                                 (real)(2. / 9),  (real)(2. / 11), (real)(2. / 13),
                                 (real)(2. / 15), (real)(2. / 17), (real)(2. / 19)};
    const vec f = m - 1, s = f / (m + 1), square = s * s;
    const vec rest = s * (square * horner(square, terms, SINGLE_PRECISION ? 4 : 9) - f);
    return doublings * LOG2_HIGH + (f + (rest + doublings * LOG2_LOW));
}
#endif

INLINE vec exponential(vec x) {
#if LANES > 1
    if (IN_EVERY_LANE(vabs(x) < BY_PRECISION(700, 86))) {
        vec power;
        const vec rest = split_exponential(x, &power);
        return (1 + rest) * power;
    }
#endif
    return map1(LIBM(exp), x);
}

INLINE vec exponential_less_one(vec x) {
#if LANES > 1
    if (IN_EVERY_LANE(vabs(x) < BY_PRECISION(700, 86))) {
        vec power;
        const vec rest = split_exponential(x, &power);
        return power * rest + (power - 1);
    }
#endif
    return map1(LIBM(expm1), x);
}

INLINE vec hyperbolic_tangent(vec x) {
#if LANES > 1
    vec power;
    const vec rest = split_exponential(2 * smaller(splat(20), larger(splat(-20), x)), &power);
    const vec rise = power * rest + (power - 1);
    return rise / (rise + 2);
#else
    return LIBM(tanh)(x);
#endif
}

INLINE vec logarithm(vec x) {
#if LANES > 1
    if (IN_EVERY_LANE((x > (real)1e-37) & (x < (real)1e37))) {
        return normal_logarithm(x);
    }
#endif
    return map1(LIBM(log), x);
}

INLINE vec logarithm_of_one_plus(vec x) {
#if LANES > 1
    if (IN_EVERY_LANE((x > -1) & (x < (real)1e37))) {
        const vec sum = 1 + x; /* what that rounds away counts to first order */
        return normal_logarithm(sum) + (x - (sum - 1)) / sum;
    }
#endif
    return map1(LIBM(log1p), x);
}

/* Rotations dominate most models, and libm would take the lanes one at a time. */
INLINE void sine_cosine(vec angle, vec *sine, vec *cosine) {
    if (!(lane_sum(vabs(angle)) < BY_PRECISION(1e6, 4e3))) {
        *sine = map1(LIBM(sin), angle);
        *cosine = map1(LIBM(cos), angle);
        return;
    }
    /* pi/2 in three parts; the first two are short enough for their products to be exact. */
    const vec quarters = nearest(angle * (real)0x1.45f306dc9c883p-1);
    vec r = angle - quarters * BY_PRECISION(0x1.921fb544p0, 0x1.922p0);
    r -= quarters * BY_PRECISION(0x1.0b4611a6p-34, -0x1.2aep-18);
    r -= quarters * BY_PRECISION(0x1.3198a2e037073p-69, -0x1.de973ep-31);

    /* Taylor series, within rounding for |r| <= pi/4. */
    static const real odd[] = {(real)(-1. / 6),           (real)(1. / 120),
                               (real)(-1. / 5040),        (real)(1. / 362880),
                               (real)(-1. / 39916800),    (real)(1. / 6227020800.),
                               (real)(-1. / 1307674368e3)};
    static const real even[] = {(real)(-1. / 2),
                                (real)(1. / 24),
                                (real)(-1. / 720),
                                (real)(1. / 40320),
                                (real)(-1. / 3628800),
                                (real)(1. / 479001600),
                                (real)(-1. / 87178291200.),
                                (real)(1. / 20922789888e3)};
    const vec square = r * r;
    const vec s = r + r * square * horner(square, odd, SINGLE_PRECISION ? 4 : 7);
    const vec c = 1 + square * horner(square, even, SINGLE_PRECISION ? 4 : 8);

    /* Turn by the quarters left over after whole turns: from -2 to 2, so exactly. */
    const vec turn = quarters - 4 * nearest(quarters * (real)0.25);
    const vec turn_cosine = 1 - vabs(turn), turn_sine = turn * (1 + turn_cosine);
    *sine = s * turn_cosine + c * turn_sine;
    *cosine = c * turn_cosine - s * turn_sine;
}

/* Each lane's entry of a table, or the nearest that there is. The entries are `step` apart, and
 * `by_lane` if each is a vector. */
INLINE vec pick(const real *table, int count, int step, bool by_lane, vec index) {
    const real last = (real)(count - 1);
    UNROLL
    for (int i = 0; i < LANES; ++i) {
        const real at = LANE(index, i) < last ? LANE(index, i) : last;
        const int place = (int)(at > 0 ? at : 0) * step;
        LANE(index, i) = table[by_lane ? place * LANES + i : place];
    }
    return index;
}

INLINE vec look_up(const real *table, int count, vec index) {
    return pick(table, count, 1, false, index);
}

#endif
