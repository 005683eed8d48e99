/* A covariance as a square root U, where P = U'U. Whatever the rounding, P stays semidefinite, and
 * U needs only half the digits. */
#ifndef FILTER_ROOTS_H
#define FILTER_ROOTS_H

#include "../kernels/kernels.h"
#include "estimator.h"

#define ROW_VECTORS VECTORS(CTL_NE)

/* Its rows past CTL_NE are zeros too. */
typedef real square[ROW][ROW];

/* out = M v. */
INLINE void times(const real *M, const real *v, real *out) {
    UNROLL_SMALL
    for (int first = 0; first < ROW; first += LANES) {
        vec sums[LANES];
        UNROLL
        for (int lane = 0; lane < LANES; ++lane) {
            sums[lane] = EMPTY_SUM;
        }
        UNROLL_SMALL
        for (int j = 0; j < ROW; j += LANES) {
            UNROLL
            for (int lane = 0; lane < LANES; ++lane) {
                sums[lane] += load(&M[(first + lane) * ROW + j]) * load(&v[j]);
            }
        }
        store(&out[first], lane_sums(sums));
    }
}

/* The variance of each coordinate. */
INLINE void find_variances(const real *U, real *variances) {
    vec sums[ROW_VECTORS] = {0};
    for (int i = 0; i < CTL_NE; ++i) {
        UNROLL_SMALL
        for (int b = 0; b < ROW_VECTORS; ++b) {
            const vec part = load(&U[i * ROW + b * LANES]);
            sums[b] += part * part;
        }
    }
    memcpy(variances, sums, sizeof sums);
}

/* The triangular U with U'U = M'M + G'G, where G is triangular, by Householder's reflections.
 * M is overwritten. */
INLINE void triangularise(square M, const real *G, square U) {
    UNROLL_SMALL
    for (int from = 0; from < ROW_VECTORS; ++from) {
        DO_NOT_UNROLL
        for (int j = from * LANES; j < LESSER(from * LANES + LANES, CTL_NE); ++j) {
            vec sums[ROW_VECTORS] = {0};
            real own = 0;
            DO_NOT_UNROLL
            for (int i = 0; i < CTL_NE; ++i) {
                own += M[i][j] * M[i][j];
                block_axpy(&sums[from], M[i][j], &M[i][from * LANES], ROW_VECTORS - from);
            }
            const real *g = &G[j * ROW], length = LIBM(sqrt)(g[j] * g[j] + own);
            const real inverse = length == 0 ? 0 : 1 / length;
            const real kept = length == 0 ? 1 : g[j] * inverse;
            const real share = length == 0 ? 0 : 1 / (g[j] + length);
            UNROLL_SMALL
            for (int b = 0; b < ROW_VECTORS; ++b) {
                const vec given = load(&g[b * LANES]);
                const vec row = b < from ? splat(0) : kept * given + inverse * sums[b];
                store(&U[j][b * LANES], WHERE(lane_numbers() >= (real)(j - b * LANES), row));
                sums[b] = (row + given) * share;
            }
            DO_NOT_UNROLL
            for (int i = 0; i < CTL_NE; ++i) {
                const real entry = M[i][j];
                UNROLL_SMALL
                for (int b = from; b < ROW_VECTORS; ++b) {
                    store(&M[i][b * LANES], load(&M[i][b * LANES]) - entry * sums[b]);
                }
            }
        }
    }
}

/* Potter's update for one number with slopes h, where `seen` is U h and the noise has this
 * variance. It adds to `change`. */
INLINE void take_in(square U, const real *seen, real variance, real residual, real *change) {
    vec gain[ROW_VECTORS] = {0};
    block_gemv(gain, U[0], ROW, CTL_NE, ROW_VECTORS, seen);
    const real total = block_dot(seen, seen, ROW) + variance;
    const real shrink = 1 / (total + LIBM(sqrt)(total * variance)), step = residual / total;
    UNROLL_SMALL
    for (int b = 0; b < ROW_VECTORS; ++b) {
        store(&change[b * LANES], load(&change[b * LANES]) + step * gain[b]);
        gain[b] *= shrink;
    }
    for (int i = 0; i < CTL_NE; ++i) {
        UNROLL_SMALL
        for (int b = 0; b < ROW_VECTORS; ++b) {
            store(&U[i][b * LANES], load(&U[i][b * LANES]) - seen[i] * gain[b]);
        }
    }
}

#endif
