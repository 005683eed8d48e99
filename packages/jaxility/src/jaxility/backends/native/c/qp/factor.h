/* One stage of the Riccati factorisation, for riccati.c alone:
 *
 *     weighted = [A B]' P,    total = H + diagonal + weighted [A B],
 *
 * and the next P is what eliminating the inputs leaves of the total. Both products are taken a tile
 * at a time, with its sums in registers, and the second only up to the diagonal.
 */
#ifndef QP_FACTOR_H
#define QP_FACTOR_H

#include "qp.h"

#if UNROLLED_TILES
#define UNROLL_TILES UNROLL
#else
#define UNROLL_TILES DO_NOT_UNROLL
#endif

/* An unrolled tile visits every row of [A B], and the compiler drops each zero. */
#define FOR_ROWS_OF(t, i)                                                                          \
    UNROLL_TILES                                                                                   \
    for (int e = (t).from; e < (t).to; ++e)                                                        \
        for (int i = LISTED ? tile_rows[e] : e, once = 1; once; once = 0)

typedef struct {
    const hessian_row *H, *AB;
    const real *diagonal;
    real (*next)[U0], (*P)[U0], (*weighted)[U0];
    hessian_row *pivots, *gains;
} stage_terms;

typedef struct {
    int rows, vectors, row, first; /* so many rows from `row`, and vectors from `first` */
    int from, to;                  /* the rows of [A B] that count, or where they are LISTED */
} tile;

/* The shorter side's operands stay in registers, and the longer side's pass through. */
#define FOR_TILE(t, r, b)                                                                          \
    UNROLL                                                                                         \
    for (int n_ = 0; n_ < (t).rows * (t).vectors; ++n_)                                            \
        for (int r = (t).rows < (t).vectors ? n_ % (t).rows : n_ / (t).vectors,                    \
                 b = (t).rows < (t).vectors ? n_ / (t).rows : n_ % (t).vectors, once_ = 1;         \
             once_; once_ = 0)

INLINE void weigh_tile(stage_terms s, tile t) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    FOR_TILE(t, r, b) {
        sums[r][b] = EMPTY_SUM;
    }
    FOR_ROWS_OF(t, i) {
        FOR_TILE(t, r, b) {
            if (!UNROLLED_TILES || nonzero(i, t.row + r)) {
                sums[r][b] += s.AB[i][slot(t.row + r)] * load(&s.next[i][(t.first + b) * LANES]);
            }
        }
    }
    FOR_TILE(t, r, b) {
        store(&s.weighted[t.row + r][(t.first + b) * LANES], sums[r][b]);
    }
}

/* A small block's tile leaves out its part above the diagonal. */
INLINE bool is_wanted(tile t, int r, int b) {
    return !SMALL_BLOCKS || t.first + b <= slot(t.row + r) / LANES;
}

/* The inputs' rows of the total, or the states' rows with the inputs eliminated. */
INLINE void total_tile(stage_terms s, tile t, bool states) {
    vec sums[TILE_ROWS][TILE_VECTORS];
    FOR_TILE(t, r, b) {
        sums[r][b] = load(&s.H[t.row + r][(t.first + b) * LANES]);
    }
    FOR_ROWS_OF(t, i) {
        FOR_TILE(t, r, b) {
            if (is_wanted(t, r, b) && (!UNROLLED_TILES || nonzero_vector(i, t.first + b))) {
                sums[r][b] += s.weighted[t.row + r][i] * load(&s.AB[i][(t.first + b) * LANES]);
            }
        }
    }
    const int least = states ? 0 : NU;
    UNROLL_TILES
    for (int input = NU - 1; input >= least; --input) {
        FOR_TILE(t, r, b) {
            sums[r][b] -= s.pivots[input][t.row + r] * load(&s.gains[input][(t.first + b) * LANES]);
        }
    }
    FOR_TILE(t, r, b) {
        real *row = states ? s.P[t.row + r] : s.pivots[t.row + r - NX];
        if (is_wanted(t, r, b)) {
            store(&row[(t.first + b) * LANES], sums[r][b]);
        }
    }
}

/* config.h lists each product's tiles. A size must be a constant, for the sums to be in registers.
 * A large block's tiles lie in a table, where those of one size are together. */
#if SMALL_BLOCKS
/* A function for each, as Clang is many times slower if it unrolls them all inside one. */
#define DEFINE(call, rows, vectors, row, first, from, to)                                          \
    static inline void call##_##row##_##first(stage_terms s) {                                     \
        call(((tile){rows, vectors, row, first, from, to}));                                       \
    }
#define EACH(call, rows, vectors, row, first, from, to)                                            \
    if (NX + NU > 8) {                                                                             \
        FORGET_MEMORY();                                                                           \
    }                                                                                              \
    call##_##row##_##first(s);
#else
#define DEFINE(...)
#define EACH(call, rows, vectors, from, to)                                                        \
    DO_NOT_UNROLL                                                                                  \
    for (int n = from; n < to; ++n) {                                                              \
        call(((tile){rows, vectors, tiles[n][0], tiles[n][1], tiles[n][2], tiles[n][3]}));         \
    }
#endif
#define WEIGHTED(t) weigh_tile(s, t)
#define INPUTS_TOTAL(t) total_tile(s, t, false)
#define STATES_TOTAL(t) total_tile(s, t, true)

WEIGHTED_TILES(DEFINE, WEIGHTED)
INPUT_TILES(DEFINE, INPUTS_TOTAL)
STATE_TILES(DEFINE, STATES_TOTAL)

/* Take from an input's row what eliminating the later inputs does. False if it is a bad pivot. */
INLINE bool eliminate_input(stage_terms s, qp_work *work, int k, int input) {
    const int j = U0 + input, vectors = j / LANES + 1;
    real *row = s.pivots[input];
    const real whole = row[j] + s.diagonal[j];
    real pivot = whole;
    UNROLL_SMALL
    for (int later = NU - 1; later > input; --later) {
        pivot -= s.pivots[later][j] * s.gains[later][j];
    }
    /* Two inputs that do the same leave a pivot of their own weight alone, which rounding may have
     * swamped. Any small one then serves, as it only shares the work between them. */
    const real least = 8 * EPSILON * whole;
    const bool swamped = input < NU - 1 && absolute(pivot) < least;
    const real inverse = work->inverse[k][input] = 1 / (swamped ? least : pivot);
    const real scale = work->fixed[k][input] ? 0 : inverse;
    UNROLL_SMALL
    for (int b = 0; b < vectors; ++b) {
        vec sum = load(&row[b * LANES]);
        UNROLL_SMALL
        for (int later = NU - 1; later > input; --later) {
            sum -= s.pivots[later][j] * load(&s.gains[later][b * LANES]);
        }
        store(&row[b * LANES], sum);
        store(&s.gains[input][b * LANES], scale * sum);
    }
    row[j] = pivot;
    return inverse > 0;
}

/* Exact symmetry: unstable dynamics would amplify any skew from stage to stage. */
INLINE void mirror(real (*P)[U0], const real *diagonal) {
    UNROLL_SMALL
    for (int down = 0; down < U0; down += LANES) {
        UNROLL_SMALL
        for (int across = 0; across < U0; across += LANES) {
            if (across > down) {
                continue;
            }
            vec block[LANES];
            UNROLL
            for (int r = 0; r < LANES; ++r) {
                block[r] = down + r < NX ? load(&P[down + r][across]) : splat(0);
            }
            transpose(block);
            UNROLL
            for (int r = 0; r < LANES; ++r) {
                if (across + r < NX) {
                    real *to = &P[across + r][down];
                    UNROLL
                    for (int lane = 0; lane < LANES; ++lane) {
                        LANE(block[r], lane) =
                            across == down && lane < r ? to[lane] : LANE(block[r], lane);
                    }
                    if (across == down) {
                        block[r] += WHERE(lane_numbers() == (real)r, load(&diagonal[down]));
                    }
                    store(to, block[r]);
                }
            }
        }
    }
}

/* False if the stage is not convex. */
INLINE bool factor_stage(qp_solver *qp, int k, const hessian_row *H, const real *diagonal) {
    qp_work *work = &qp->work;
    riccati_stage *here = &work->riccati[k];
    stage_terms s = {H,       qp->problem.stages[k].AB, diagonal,    here[1].P,
                     here->P, work->weighted,           here->pivot, work->gains};
    FORGET(s.H);
    FORGET(s.AB);
    FORGET(s.next);
    FORGET(s.P);
    FORGET(s.weighted);
    FORGET(s.pivots);
    FORGET(s.gains);
    WEIGHTED_TILES(EACH, WEIGHTED)
    INPUT_TILES(EACH, INPUTS_TOTAL)
    bool positive = true;
    UNROLL_SMALL
    for (int input = NU - 1; input >= 0; --input) {
        positive &= eliminate_input(s, work, k, input);
    }
    STATE_TILES(EACH, STATES_TOTAL)
    mirror(s.P, diagonal);
    return positive;
}

#endif
