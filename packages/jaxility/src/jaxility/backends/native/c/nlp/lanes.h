/* Between the QP, which keeps each stage apart, and the model, which has a stage in each lane. */
#ifndef NLP_LANES_H
#define NLP_LANES_H

#include "nlp.h"

/* In a table of places, an entry that is constant. */
enum { ALWAYS_ZERO = -1, ALWAYS_ONE = -2 };

INLINE vec entry_at(const vec *values, int place) {
    return place >= 0 ? values[place] : splat(place == ALWAYS_ONE);
}

/* The first `count` reals of each lane's row, which is padded to whole vectors. */
INLINE void gather(const real *const *rows, int from, int count, vec *to) {
    UNROLL_SMALL
    for (int j = 0; j < count; j += LANES) {
        vec block[LANES];
        UNROLL
        for (int lane = 0; lane < LANES; ++lane) {
            block[lane] = load(&rows[lane][from + j]);
        }
        transpose(block);
        UNROLL
        for (int n = 0; n < LANES; ++n) {
            if (j + n < count) {
                to[j + n] = block[n];
            }
        }
    }
}

INLINE void gather_variables(const real *const *points, vec *z) {
    gather(points, 0, NX, z);
    gather(points, U0, NU, z + NX);
}

/* Where some stages keep the same array: `stride` bytes apart, for so many of the lanes. */
typedef struct {
    real *first;
    size_t stride;
    int lanes;
} by_stage;

INLINE void scatter_block(vec *block, by_stage to, int at) {
    transpose(block);
    UNROLL
    for (int lane = 0; lane < LANES; ++lane) {
        if (lane == 0 || lane < to.lanes) {
            store((real *)((char *)to.first + (size_t)lane * to.stride) + at, block[lane]);
        }
    }
}

/* `count` values and their padding, from `at`. */
INLINE void scatter(const vec *values, int count, by_stage to, int at) {
    UNROLL_SMALL
    for (int j = 0; j < count; j += LANES) {
        vec block[LANES];
        UNROLL
        for (int n = 0; n < LANES; ++n) {
            block[n] = j + n < count ? values[j + n] : splat(0);
        }
        scatter_block(block, to, at + j);
    }
}

/* Unrolled, the transposes of wider rows or vectors take the compiler seconds. */
#if LANES == 1 || (LANES <= 4 && NX + NU <= 20)
#define UNROLL_ROWS UNROLL_SMALL
#else
#define UNROLL_ROWS DO_NOT_UNROLL
#endif

/* Rows of NZ, by a table of places among the values. A small block's zeros are left as they are. */
INLINE void scatter_rows(const vec *values, const int (*places)[NZ], int rows, by_stage to) {
    UNROLL_ROWS
    for (int i = 0; i < rows; ++i) {
        UNROLL_ROWS
        for (int j = 0; j < NZ; j += LANES) {
            vec block[LANES];
            bool any = !SMALL_BLOCKS;
            UNROLL
            for (int n = 0; n < LANES; ++n) {
                block[n] = entry_at(values, places[i][j + n]);
                any |= places[i][j + n] != ALWAYS_ZERO;
            }
            if (any) {
                scatter_block(block, to, i * NZ + j);
            }
        }
    }
}

#endif
