/* A large matrix times a few columns, for LANES stages at once: each entry of a column is a vector,
 * so a weight that is read once serves every stage and every column. */
#ifndef PRODUCTS_H
#define PRODUCTS_H

#include "vector.h"

/* All but the pointer is known when a product is compiled. */
typedef struct {
    const real *entries;
    int rows, depth;
    int down, across; /* from an entry to the next in its column, and in its row */
    bool by_lane;     /* whether each entry is a vector */
} matrix;

/* A tile's sums stay in sixteen registers, beside an entry of each column and a weight. */
#define TILE_COLUMNS 2
#define TILE_ROWS(columns) ((columns) == 1 ? 8 : 12 / (columns))

INLINE vec entry_of(matrix W, int i, int k) {
    const int at = i * W.down + k * W.across;
    return W.by_lane ? load(&W.entries[at * LANES]) : splat(W.entries[at]);
}

/* The rows of y from i gain the terms from `first` to before `end`. */
INLINE void tile(vec *y, matrix W, const vec *x, int i, int first, int end, int rows, int columns) {
    vec sums[TILE_ROWS(1)][TILE_COLUMNS];
    UNROLL
    for (int r = 0; r < rows; ++r) {
        UNROLL
        for (int c = 0; c < columns; ++c) {
            sums[r][c] = first ? y[c * W.rows + i + r] : splat(0);
        }
    }
    for (int k = first; k < end; ++k) {
        UNROLL
        for (int r = 0; r < rows; ++r) {
            const vec weight = entry_of(W, i + r, k);
            UNROLL
            for (int c = 0; c < columns; ++c) {
                sums[r][c] += weight * x[c * W.depth + k];
            }
        }
    }
    UNROLL
    for (int r = 0; r < rows; ++r) {
        UNROLL
        for (int c = 0; c < columns; ++c) {
            y[c * W.rows + i + r] = sums[r][c];
        }
    }
}

INLINE void panel(vec *y, matrix W, const vec *x, int first, int end, int columns) {
    const int rows = TILE_ROWS(columns), whole = W.rows - W.rows % rows;
    for (int i = 0; i < whole; i += rows) {
        tile(y, W, x, i, first, end, rows, columns);
    }
    if (whole < W.rows) {
        tile(y, W, x, whole, first, end, W.rows - whole, columns);
    }
}

/* y = W x, for `count` columns that lie one after another. */
INLINE void multiply(vec *y, matrix W, const vec *x, int count) {
    /* So many terms at a time that x stays in the nearest cache, or else the lines of a transpose.
     */
    const int block = W.across == 1 ? 8192 / (int)sizeof(vec) : 64;
    const int whole = count - count % TILE_COLUMNS;
    for (int first = 0; first < W.depth; first += block) {
        const int end = first + block < W.depth ? first + block : W.depth;
        for (int c = 0; c < whole; c += TILE_COLUMNS) {
            panel(&y[c * W.rows], W, &x[c * W.depth], first, end, TILE_COLUMNS);
        }
        if (whole < count) {
            panel(&y[whole * W.rows], W, &x[whole * W.depth], first, end, count - whole);
        }
    }
}

#endif
