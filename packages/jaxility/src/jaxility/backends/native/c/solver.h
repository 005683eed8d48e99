/* The solver's memory, and the functions that its files share.
 *
 * A stage's variables are one vector z of NZ reals: the state from 0, the input from U0, each
 * padded with zeros to whole vectors. The QP is posed in the step from the current plan:
 *
 *     minimise    sum  1/2 dz' H dz + gradient' dz
 *     subject to  dx[k+1] = [A B] dz[k] + gap[k],   lower <= z + dz <= upper,   dx[0] given.
 */
#ifndef SOLVER_H
#define SOLVER_H

#include "model.h"

#define VECTORS(count) (((count) + LANES - 1) / LANES)
#define XV VECTORS(NX)
#define U0 (XV * LANES)
#define ZV (XV + VECTORS(NU))
#define NZ (ZV * LANES)
#define SLOPES (DISCRETE ? 1 : 4)
#define MAX_BOUNDS (2 * (NX + NU))

/* Small kernels are unrolled whole, so that the compiler drops the zeros of [A B]. */
#if NX + NU <= 24
#define UNROLL_SMALL UNROLL
#define SPARSE true
#else
#define UNROLL_SMALL
#define SPARSE false
#endif

/* The position in z of the i-th variable, counting states and then inputs. */
INLINE int slot(int i) {
    return i < NX ? i : i - NX + U0;
}

/* The right-hand side of one stage of a linear-quadratic problem, and its solution. */
typedef struct {
    real gradient[NZ];
    real gap[U0];
    real step[NZ];
} terms;

typedef struct {
    real z[NZ];
    real reference[NZ];
    real AB[NX][NZ];
    real curvature[NZ]; /* added to the diagonal of H by barriers and damping */

    real P[NX][U0];     /* Hessian of the cost to go */
    real pivot[NU][NZ]; /* each input's row of the Hessian at the moment it is eliminated */
    real inverse[NZ - U0];
    real reduced[NZ]; /* gradient of the cost to go, then the inputs' own at elimination */
} stage;

/* A finite side of a box: sign * (z[slot] - limit) >= 0. */
typedef struct {
    real sign, limit;
    int slot;
} bound;

typedef struct {
    real slack, dual, slack_step, dual_step;
} barrier;

typedef struct {
    vec parameters[NP + 1];
    vec jacobians[SLOPES * JACOBIAN_ENTRIES + 1], entries[AB_ENTRIES + 1], scratch[SCRATCH + 1];

    stage stages[HORIZON + 1];
    terms qp[HORIZON + 1];
    terms newton[HORIZON + 1];

    real hessian[NX + NU][NZ], terminal[NX][NZ];
    real lower[NZ], upper[NZ];

    barrier barriers[HORIZON + 1][MAX_BOUNDS];
    bound bounds[MAX_BOUNDS]; /* those on states come first */
    int state_bounds, all_bounds;

    real stiffness; /* the largest weight, which sets the scale of penalties */
    real damping;

    uint32_t magic;
    int prepare_status, sqp_iterations, qp_iterations;
    int plan_age;                    /* samples since the plan was made */
    signed char active[HORIZON][NU]; /* -1 or 1 where an input is held at a bound */
    bool warm, prepared, state_bounds_active;
    bool curved; /* whether any `curvature` is other than zero */
} solver;

/* Whether a solve that ended this way left a plan to follow. */
INLINE bool has_plan(int status) {
    return status == CTL_OK || status == CTL_MAX_ITERATIONS || status == CTL_INFEASIBLE;
}

/* The weight of a state bound's squared violation, when the bounds cannot all be met. */
INLINE real relaxation_weight(const solver *s) {
    return s->stiffness * BY_PRECISION(1e4, 1e3);
}

/* out = H v at stage k. */
INLINE void times_hessian(const solver *s, int k, const real *v, real *out) {
    const real(*H)[NZ] = k < HORIZON ? s->hessian : s->terminal;
    vec sum[ZV] = {0};
    UNROLL_SMALL
    for (int i = 0; i < NX; ++i) {
        UNROLL_SMALL
        for (int b = 0; b < XV; ++b) {
            sum[b] += v[i] * load(&H[i][b * LANES]);
        }
    }
    if (k < HORIZON) {
        UNROLL_SMALL
        for (int i = 0; i < NU; ++i) {
            UNROLL_SMALL
            for (int b = XV; b < ZV; ++b) {
                sum[b] += v[U0 + i] * load(&H[NX + i][b * LANES]);
            }
        }
    }
    memcpy(out, sum, sizeof sum);
}

#define MAGIC 0x4a61786cu

/* The solver inside a workspace, or NULL if it has not been initialised. */
INLINE solver *solver_of(const ctl_workspace *workspace) {
    solver *s = (solver *)workspace;
    const bool addressable = s && (uintptr_t)workspace % CTL_WORKSPACE_ALIGNMENT == 0;
    return addressable && s->magic == MAGIC ? s : NULL;
}

INLINE bool all_finite(const real *values, int count) {
    real zero = 0;
    for (int i = 0; i < count; ++i) {
        zero += values[i] * 0;
    }
    return zero == 0;
}

/* shooting.c */
bool ctl_linearise_plan(solver *s);
real ctl_total_gap(solver *s, real length);
void ctl_predict_once(solver *s, const real *x, const real *u, real *next, real *A, real *B);

/* riccati.c */
bool ctl_riccati_factor(solver *s, const terms *rhs, int last);
void ctl_riccati_backward(solver *s, const terms *rhs);
int ctl_riccati_forward(solver *s, terms *rhs, bool revise);

/* interior_point.c */
int ctl_solve_interior(solver *s, bool relaxed);

/* qp.c */
int ctl_factor_qp(solver *s);
int ctl_solve_qp(solver *s);
void ctl_reset_curvature(solver *s);

/* sqp.c */
int ctl_prepare_plan(solver *s);
int ctl_improve_plan(solver *s, const real *x);
real ctl_plan_cost(const solver *s);

#endif
