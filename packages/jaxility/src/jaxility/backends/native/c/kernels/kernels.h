/* Dense blocks. A matrix is stored by rows, `stride` reals apart, and padded to whole vectors.
 *
 * config.h gives SINGLE_PRECISION, LANES, and SMALL_BLOCKS if blocks may be unrolled whole.
 */
#ifndef KERNELS_H
#define KERNELS_H

#include "vector.h"

/* One of the two must be zero from `count` to the end of its vector. */
INLINE real dot(const real *a, const real *b, int count) {
    vec sum = {0};
    for (int j = 0; j < count; j += LANES) {
        sum += load(&a[j]) * load(&b[j]);
    }
    return lane_sum(sum);
}

/* The same for LANES rows at once. */
INLINE vec dots(const real *const *rows, const real *x, int count) {
    vec sums[LANES] = {0};
    for (int j = 0; j < count; j += LANES) {
        UNROLL
        for (int lane = 0; lane < LANES; ++lane) {
            sums[lane] += load(&rows[lane][j]) * load(&x[j]);
        }
    }
    return lane_sums(sums);
}

/* y += a x, to the end of the last vector. */
INLINE void axpy(real *y, real a, const real *x, int count) {
    for (int j = 0; j < count; j += LANES) {
        store(&y[j], load(&y[j]) + a * load(&x[j]));
    }
}

/* The sizes of a block are known when it is compiled. */
INLINE real block_dot(const real *a, const real *b, int count) {
    vec sum = {0};
    UNROLL_SMALL
    for (int j = 0; j < count; j += LANES) {
        sum += load(&a[j]) * load(&b[j]);
    }
    return lane_sum(sum);
}

INLINE void block_axpy(vec *y, real a, const real *x, int vectors) {
    UNROLL_SMALL
    for (int b = 0; b < vectors; ++b) {
        y[b] += a * load(&x[b * LANES]);
    }
}

/* Kept from becoming a call of memset, which a small C library does byte by byte. */
INLINE void block_zero(real *x, int count) {
    UNROLL_SMALL
    for (int j = 0; j < count; j += LANES) {
        store(&x[j], splat(0));
        FORGET_MEMORY();
    }
}

/* Likewise of memcpy. */
INLINE void block_copy(real *to, const real *from, int count) {
    UNROLL_SMALL
    for (int j = 0; j < count; j += LANES) {
        store(&to[j], load(&from[j]));
        FORGET_MEMORY();
    }
}

/* y += M' x. */
INLINE void block_gemv(vec *y, const real *M, int stride, int rows, int vectors, const real *x) {
    UNROLL_SMALL
    for (int i = 0; i < rows; ++i) {
        UNROLL
        for (int b = 0; b < vectors; ++b) {
            y[b] += x[i] * load(&M[i * stride + b * LANES]);
        }
    }
}

INLINE bool are_finite(const real *values, int count) {
    const int whole = count < 8 * LANES ? 0 : count - count % LANES;
    vec zeros = {0};
    for (int i = 0; i < whole; i += LANES) {
        zeros += load(&values[i]) * 0;
    }
    real zero = lane_sum(zeros);
    for (int i = whole; i < count; ++i) {
        zero += values[i] * 0;
    }
    return zero == 0;
}

/* The factors L D L' of a symmetric matrix that grows and shrinks. L's unit diagonal is not stored,
 * and each row is zero from there to the end of its vector. */
typedef struct {
    real *L, *D;
    int stride, size;
} ldl;

/* Solve L x = b in place, LANES rows at a time. */
INLINE void ldl_substitute(ldl f, real *x) {
    for (int first = 0; first < f.size; first += LANES) {
        const real *rows[LANES];
        UNROLL
        for (int lane = 0; lane < LANES; ++lane) {
            rows[lane] = &f.L[LESSER(first + lane, f.size - 1) * f.stride];
        }
        vec part = load(&x[first]) - dots(rows, x, first);
        UNROLL
        for (int lane = 1; lane < LANES; ++lane) {
            real own = LANE(part, lane);
            UNROLL
            for (int before = 0; before < LANES; ++before) {
                own -= before < lane ? rows[lane][first + before] * LANE(part, before) : 0;
            }
            LANE(part, lane) = own;
        }
        store(&x[first], WHERE(lane_numbers() < (real)(f.size - first), part));
    }
}

/* Add a last row, which is given in its place in L, but for its diagonal. */
INLINE void ldl_append(ldl f, real diagonal, real regularisation) {
    real *row = &f.L[f.size * f.stride];
    ldl_substitute(f, row);
    vec taken = {0};
    if (f.size % LANES == 0) {
        store(&row[f.size], taken);
    }
    for (int i = 0; i < f.size; i += LANES) {
        const vec scaled =
            WHERE(lane_numbers() < (real)(f.size - i), load(&row[i]) / load(&f.D[i]));
        taken += scaled * load(&row[i]);
        store(&row[i], scaled);
    }
    f.D[f.size] = at_least(diagonal - lane_sum(taken), 0) + regularisation;
}

/* Remove a row and its column. The later rows take over its part, as an update of rank one: method
 * C1 of Gill, Golub, Murray and Saunders (1974). `scratch` holds 2 * stride reals. */
INLINE void ldl_remove(ldl f, int index, real *scratch) {
    real weight = f.D[index], *column = scratch, *share = scratch + f.stride;
    for (int i = index; i < f.size - 1; ++i) {
        const real *old = &f.L[(i + 1) * f.stride];
        real *row = &f.L[i * f.stride], rest = old[index];
        memcpy(row, old, (size_t)index * sizeof(real));
        for (int j = index; j < i; ++j) {
            rest -= column[j] * old[j + 1];
            row[j] = old[j + 1] + share[j] * rest;
        }
        f.D[i] = f.D[i + 1] + weight * rest * rest;
        column[i] = rest;
        share[i] = weight * rest / f.D[i];
        weight *= f.D[i + 1] / f.D[i];
    }
}

/* Solve L D L' x = b in place. */
INLINE void ldl_solve(ldl f, real *x) {
    ldl_substitute(f, x);
    for (int first = PADDED(f.size) - LANES; first >= 0; first -= LANES) {
        const int count = LESSER(f.size - first, LANES);
        vec part = WHERE(lane_numbers() < (real)count, load(&x[first]) / load(&f.D[first])),
            rest = {0};
        for (int i = f.size - 1; i >= first + LANES; i -= 2) {
            part -= x[i] * load(&f.L[i * f.stride + first]);
            rest -=
                i > first + LANES ? x[i - 1] * load(&f.L[(i - 1) * f.stride + first]) : splat(0);
        }
        part += rest;
        UNROLL
        for (int lane = LANES - 1; lane > 0; --lane) {
            if (lane < count) {
                part -= LANE(part, lane) * load(&f.L[(first + lane) * f.stride + first]);
            }
        }
        store(&x[first], part);
    }
}

#endif
