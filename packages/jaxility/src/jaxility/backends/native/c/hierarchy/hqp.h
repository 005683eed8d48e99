/* A cascade of least-squares problems under shared limits, with no knowledge of robots.
 *
 * Each row has the value  entries . z + offset.  A level minimises its rows' weighted squares, plus
 * a damping that makes it strictly convex. Its rows are then held, by eliminating a variable for
 * each, so no later level can move them. Rows and variables are scaled to be of the order of one.
 */
#ifndef HQP_H
#define HQP_H

#include "vector.h"

/* Dense rows are worked on in whole tiles, and are zero from their end to that of their tile. */
#define TILE (LANES > 4 ? LANES : 4)
#define TILE_VECTORS (TILE / LANES)
#define TILED(count) (((count) + TILE - 1) / TILE * TILE)
#define WIDTH TILED(VARIABLES)

typedef union {
    vec aligned;
    real at[WIDTH];
} dense_row;

/* The first VARIABLES rows are the variables themselves, and the first LIMITED_ROWS have limits.
 * `row_start` and `row_column` say where the entries lie. */
typedef struct {
    real entries[ENTRIES], offsets[ROWS], weights[ROWS];
    real centre[VARIABLES]; /* towards which the damping pulls */
    real lower[LIMITED_ROWS], upper[LIMITED_ROWS];
} hqp_problem;

/* What is still free: z = point + basis t, for any t of this size. */
typedef struct {
    dense_row basis[VARIABLES];
    real point[VARIABLES];
    real reluctance[VARIABLES]; /* what it costs a level to move each from the point */
    int size;
} subspace;

/* How the limits on the variables count in a level. Those on the other rows are always hard. */
typedef enum { HARD_BOUNDS, SOFT_BOUNDS, NO_BOUNDS } bounds;

typedef struct {
    int first, end;  /* its rows */
    real damping[2]; /* of the first LEADING_VARIABLES, and of the others */
    bounds bounds;
} level;

typedef enum { LEVEL_SOLVED, LEVEL_INFEASIBLE, LEVEL_UNFINISHED } outcome;

/* With the Hessian as R'R, a level is the search for the y = R t nearest to a point. A soft bound's
 * slack is one more coordinate, after the first WIDTH. */
typedef union {
    vec aligned;
    real at[2 * WIDTH];
} long_row;

typedef struct {
    dense_row projected[MOST_LEVEL_ROWS], R[WIDTH];
    real inverse_diagonal[WIDTH];
    /* The active limits' normals are triangle * frame, and the frame is orthonormal. */
    long_row frame[2 * VARIABLES];
    real triangle[2 * VARIABLES][2 * VARIABLES], multipliers[2 * VARIABLES];
    int active[2 * VARIABLES], count;
    int iterations, budget; /* changes to the active set, in all levels together */
} hqp_work;

/* subspace.c: all the variables that are not `absent` are free, and the point is zero. */
void ctl_free_all(subspace *s, const bool *absent);
/* Bring a row to this value, and keep it there. False if it is already held at another. */
bool ctl_hold_row(subspace *s, const hqp_problem *p, int row, real value);
/* Keep a level's rows that have any weight as they are. */
void ctl_hold_level(subspace *s, const hqp_problem *p, const level *l);
/* If a solved level is stuck short of its goal, make later ones slow to move its variables. */
void ctl_guard_singularity(subspace *s, const hqp_problem *p, const level *l);

/* factor.c: fills in R, and the y that is best if there are no limits. */
void ctl_factor_level(hqp_work *w, const subspace *s, const hqp_problem *p, const level *l,
                      real *y);
/* From a gradient by t to one by y, in place. */
void ctl_whiten(const hqp_work *w, int size, real *gradient);
void ctl_point_at(const hqp_work *w, const subspace *s, const real *y, real *z);

/* active_set.c: moves the point to the level's optimum, if it returns LEVEL_SOLVED. */
outcome ctl_solve_level(hqp_work *w, subspace *s, const hqp_problem *p, const level *l);

INLINE real row_value(const hqp_problem *p, int row, const real *z) {
    real sum = p->offsets[row];
    DO_NOT_UNROLL
    for (int e = row_start[row]; e < row_start[row + 1]; ++e) {
        sum += p->entries[e] * z[row_column[e]];
    }
    return sum;
}

/* A row's gradient by t. */
INLINE void project(const subspace *s, const hqp_problem *p, int row, real *gradient) {
    for (int tile = 0; tile < s->size; tile += TILE) {
        vec sums[TILE_VECTORS] = {0};
        DO_NOT_UNROLL
        for (int e = row_start[row]; e < row_start[row + 1]; ++e) {
            UNROLL
            for (int v = 0; v < TILE_VECTORS; ++v) {
                sums[v] += p->entries[e] * load(&s->basis[row_column[e]].at[tile + v * LANES]);
            }
        }
        memcpy(&gradient[tile], sums, sizeof sums);
    }
}

INLINE void add_multiple(real *to, real factor, const real *from, int count) {
    DO_NOT_UNROLL
    for (int tile = 0; tile < count; tile += TILE) {
        UNROLL
        for (int i = 0; i < TILE; i += LANES) {
            store(&to[tile + i], load(&to[tile + i]) + factor * load(&from[tile + i]));
        }
    }
}

INLINE real dot(const real *a, const real *b, int count) {
    vec sum = {0};
    DO_NOT_UNROLL
    for (int tile = 0; tile < count; tile += TILE) {
        UNROLL
        for (int i = 0; i < TILE; i += LANES) {
            sum += load(&a[tile + i]) * load(&b[tile + i]);
        }
    }
    return lane_sum(sum);
}

#endif
