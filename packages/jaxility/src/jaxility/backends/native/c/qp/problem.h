/* A stage-wise QP, in the step dz from a point z:
 *
 *     minimise    sum  1/2 dz' (H + diagonal) dz + gradient' dz
 *     subject to  dx[k+1] = [A B] dz[k] + gap[k],   dh[k] = C dz[k],   dx[0] given,
 *                 lower <= (z, h) + (dz, dh) <= upper.
 *
 * A stage's variables are one vector of NZ reals: the state from 0 and the input from U0, each
 * padded with zeros to whole vectors. The rows h follow from NZ, so that each is bounded just as a
 * variable is. A place in that longer vector is a slot. The last stage has no input.
 *
 * config.h gives NX, NU, NH and HORIZON; NBX, the leading states that may be bounded; MAX_ACTIVE,
 * the room in the working set; STAGE_HESSIANS, if each linearisation gives each stage its own H;
 * BY_STAGE, if limits and a fixed H may differ between stages; the sparsity of [A B] and C, with
 * DENSE_ROWS if some of C's have an entry for every slot; and the tiles of factor.h.
 */
#ifndef QP_PROBLEM_H
#define QP_PROBLEM_H

#include "../kernels/kernels.h"

#define XV VECTORS(NX)
#define U0 (XV * LANES)
#define ZV (XV + VECTORS(NU))
#define NZ (ZV * LANES)
#define SLOTS (NZ + PADDED(NH))
#define MAX_BOUNDS (2 * (NBX + NU + NH))

/* In `row_stages`: a row applies at the last stage, from the second on, or up to the last. */
enum { TERMINAL, STATE, WITH_INPUT };
enum { LOWER, UPPER };

#include "config.h"

#define LIMIT_STAGES (BY_STAGE ? HORIZON + 1 : 1)

typedef real qp_vector[SLOTS];
typedef real hessian_row[NZ]; /* there is one for each variable, and none for padding */

typedef struct {
    qp_vector z;
    real AB[NX][NZ], gap[U0];
#if STAGE_HESSIANS
    hessian_row H[NX + NU];
#endif
} qp_stage;

/* The problem's own are zero on the rows. */
typedef struct {
    qp_vector gradient, diagonal;
} qp_cost;

/* A side of a box that is finite at some stage: sign * (z[slot] - limit) >= 0. Violating it by v
 * costs l1 v + l2 v^2 / 2, and l1 is infinite if it is hard. */
typedef struct {
    real sign, l1, l2;
#if BY_STAGE
    int side;
#else
    real limit;
#endif
    int slot, first, stages; /* it applies at `stages` stages from `first` */
} qp_bound;

typedef struct {
#if !STAGE_HESSIANS
    /* These do not couple states with inputs. */
    hessian_row hessians[BY_STAGE ? HORIZON : 1][NX + NU], terminal[NX];
#endif
    qp_vector limits[LIMIT_STAGES][2];
    qp_vector l1, l2; /* inputs take no penalties, as their bounds are hard */
    /* For the scales: where each variable is wanted, and the size of the terms that add up to it.
     */
    real centre[NZ], summands[NZ];

    /* The rest, up to `bounds`, comes from one linearisation. */
    qp_stage stages[HORIZON + 1];
    qp_cost cost[HORIZON + 1];
    real C[HORIZON + 1][ROW_ENTRIES + 1]; /* laid out by row_start and row_slot */
    bool keeps_units; /* as when the diagonal is damping, which says nothing of them */

    /* Listed by ctl_list_bounds, in order: those on the last stage alone, on states and their
     * functions, on functions of the input, and on inputs. All but the last are constraints. */
    qp_bound bounds[MAX_BOUNDS];
    int first_running, first_with_input, first_on_input, all_bounds;
    real range[NU];   /* each input's widest */
    bool partly_open; /* whether an input's bound is finite at only some stages */

    /* If not, the first stage's weights serve for all but the last. Here, it leaves rows aligned.
     */
    bool uneven_weights;
} qp_problem;

/* How a solve ends. */
typedef enum {
    SOLVED,
    MAX_ITERATIONS, /* not optimal, but within the inputs' bounds */
    INFEASIBLE,     /* the solution is that of the problem with its hard constraints relaxed */
    DIVERGED,       /* the solution is not finite */
    NOT_CONVEX,     /* or too badly scaled to factor */
    UNSOLVED        /* with no usable iterate */
} solver_status;

INLINE bool has_solution(solver_status status) {
    return status <= INFEASIBLE;
}

/* The slot of the i-th variable, counting states and then inputs. */
INLINE int slot(int i) {
    return i < NX ? i : i - NX + U0;
}

INLINE int variable(int slot) {
    return slot < U0 ? slot : slot - U0 + NX;
}

/* Small blocks are unrolled whole, so that the compiler drops the zeros of [A B]. */
INLINE bool nonzero(int i, int j) {
    return !SMALL_BLOCKS || structure[i][j];
}

INLINE bool nonzero_vector(int i, int b) {
    return !SMALL_BLOCKS || vector_structure[i][b];
}

INLINE const hessian_row *hessian_at(const qp_problem *p, int k) {
#if STAGE_HESSIANS
    return p->stages[k].H;
#else
    return k < HORIZON ? p->hessians[BY_STAGE ? k * p->uneven_weights : 0] : p->terminal;
#endif
}

/* out = H v at stage k. */
INLINE void times_hessian(const qp_problem *p, int k, const real *v, real *out) {
    const real *H = (const real *)hessian_at(p, k);
    const int from = STAGE_HESSIANS ? 0 : XV;
    vec sum[ZV] = {0};
    block_gemv(sum, H, NZ, NX, STAGE_HESSIANS ? ZV : XV, v);
    FORGET_MEMORY();
    if (k < HORIZON) {
        block_gemv(&sum[from], &H[NX * NZ + from * LANES], NZ, NU, ZV - from, &v[U0]);
    }
    memcpy(out, sum, sizeof sum);
}

/* v' H v / 2 at stage k. */
INLINE real quadratic_cost(const qp_problem *p, int k, const real *v) {
    real product[NZ];
    times_hessian(p, k, v, product);
    return block_dot(product, v, NZ) / 2;
}

/* The entries of row r of C. */
#define FOR_EACH_ENTRY(r, e) for (int e = row_start[r]; e < row_start[(r) + 1]; ++e)

/* Its padding is zeros, which `row_slot` puts in the first slot. */
INLINE bool is_dense(int r) {
    return DENSE_ROWS && row_start[r + 1] - row_start[r] == NZ;
}

INLINE real row_times(const real *C, int r, const real *v) {
    if (is_dense(r)) {
        return block_dot(&C[row_start[r]], v, NZ);
    }
    real sum = 0;
    FOR_EACH_ENTRY(r, e) {
        sum += C[e] * v[row_slot[e]];
    }
    return sum;
}

/* out += C' v, where v has an entry for each row. */
INLINE void add_rows(const real *C, const real *v, real *out) {
    for (int r = 0; r < NH; ++r) {
        if (is_dense(r)) {
            axpy(out, v[r], &C[row_start[r]], v[r] != 0 ? NZ : 0);
            continue;
        }
        FOR_EACH_ENTRY(r, e) {
            out[row_slot[e]] += v[r] * C[e];
        }
    }
}

/* H += weight c' c, for row r of C. */
INLINE void add_row_squared(const real *C, int r, real weight, hessian_row *H) {
    if (is_dense(r)) {
        for (int i = 0; weight != 0 && i < NX + NU; ++i) {
            axpy(H[i], weight * C[row_start[r] + slot(i)], &C[row_start[r]], NZ);
        }
        return;
    }
    FOR_EACH_ENTRY(r, e) {
        const real scaled = weight * C[e];
        real *row = H[variable(row_slot[e])];
        FOR_EACH_ENTRY(r, other) {
            row[row_slot[other]] += scaled * C[other];
        }
    }
}

INLINE bool is_hard(const qp_bound *b) {
    return b->l1 == (real)INFINITY;
}

INLINE bool is_on_row(const qp_bound *b) {
    return NH > 0 && b->slot >= NZ;
}

INLINE bool is_on_input(const qp_bound *b) {
    return b->slot >= U0 && b->slot < NZ;
}

INLINE const real *limits_at(const qp_problem *p, int k, int side) {
    return p->limits[BY_STAGE ? k : 0][side];
}

INLINE real within_limits(const qp_problem *p, int k, int j, real value) {
    return clip(value, limits_at(p, k, LOWER)[j], limits_at(p, k, UPPER)[j]);
}

INLINE real limit_of(const qp_problem *p, int k, const qp_bound *b) {
#if BY_STAGE
    return p->limits[k][b->side][b->slot];
#else
    (void)p, (void)k;
    return b->limit;
#endif
}

INLINE bool is_open(const qp_problem *p, int k, const qp_bound *b) {
    return BY_STAGE && isinf(limit_of(p, k, b));
}

/* How far z is beyond a bound at stage k; negative within it. */
INLINE real violation(const qp_problem *p, int k, const qp_bound *b, const real *z) {
    return b->sign * (limit_of(p, k, b) - z[b->slot]);
}

/* How far what a bound bounds can move, if each variable moves by its entry of `sizes`. */
INLINE real spread(const qp_problem *p, int k, const qp_bound *b, const real *sizes) {
    if (!is_on_row(b)) {
        return sizes[b->slot];
    }
    if (is_dense(b->slot - NZ)) {
        vec sums = {0};
        for (int j = 0; j < NZ; j += LANES) {
            sums += vabs(load(&p->C[k][row_start[b->slot - NZ] + j])) * load(&sizes[j]);
        }
        return lane_sum(sums);
    }
    real sum = 0;
    FOR_EACH_ENTRY(b->slot - NZ, e) {
        sum += absolute(p->C[k][e]) * sizes[row_slot[e]];
    }
    return sum;
}

/* The first stage's state is given, and the last stage has no input. */
INLINE int first_bound(const qp_problem *p, int k) {
    return k == 0 ? p->first_with_input : k < HORIZON ? p->first_running : 0;
}

#define FOR_BOUNDS(p, from, to, b)                                                                 \
    for (const qp_bound *b = (p)->bounds + (from), *end = (p)->bounds + (to); b < end; ++b)
#define FOR_CONSTRAINTS_AT(p, k, b)                                                                \
    FOR_BOUNDS(p, first_bound(p, k), k < HORIZON ? (p)->first_on_input : (p)->first_with_input, b)
#define FOR_EACH_CONSTRAINT(p, k, b)                                                               \
    for (int k = 0; k <= HORIZON; ++k)                                                             \
    FOR_CONSTRAINTS_AT(p, k, b)
#define FOR_BOUNDS_AT(p, k, b)                                                                     \
    FOR_BOUNDS(p, first_bound(p, k), k < HORIZON ? (p)->all_bounds : (p)->first_with_input, b)
#define FOR_EACH_BOUND(p, k, b)                                                                    \
    for (int k = 0; k <= HORIZON; ++k)                                                             \
    FOR_BOUNDS_AT(p, k, b)

#endif
