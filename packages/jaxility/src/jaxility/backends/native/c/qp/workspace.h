/* The memory of the QP's methods, and the functions that they share. Only qp/ uses these. */
#ifndef QP_WORKSPACE_H
#define QP_WORKSPACE_H

#include "problem.h"

#define INPUTS PADDED(HORIZON *NU)

/* The most active bounds that are quicker to handle one by one than all at once. */
#define FEW_ACTIVE LESSER(24, MAX_ACTIVE / 2)

typedef struct qp_solver qp_solver;
typedef enum { INPUT_ACTIVE_SET, DUAL_ACTIVE_SET, INTERIOR_POINT } qp_method;

typedef struct {
    real P[NX][U0];     /* Hessian of the cost to go */
    real pivot[NU][NZ]; /* each input's row of the Hessian at the moment it is eliminated */
    real reduced[NZ];   /* gradient of the cost to go, then the inputs' own at elimination */
} riccati_stage;

/* A bound in the dual method's working set:  margin + softness * dual = residual -> 0.
 * Its multiplier is `dual`, plus l1 if it is a soft bound that is `violated`. */
typedef struct {
    real dual, residual, softness, regularisation;
    short stage, bound, row;
    bool violated;
} active_bound;

/* One that is part of the factorisation instead. See folds.c. */
typedef struct {
    real dual, weight;
    short stage, bound;
    bool violated;
} folded_bound;

typedef struct {
    real rows[MAX_ACTIVE][INPUTS], L[MAX_ACTIVE * MAX_ACTIVE], D[MAX_ACTIVE];
    real root[INPUTS], inverse_root[INPUTS]; /* each input's scale */
    real slopes[INPUTS], change[INPUTS];     /* its gradient with no working set, and room */
    real moved[MAX_ACTIVE];                  /* each margin, by all the multipliers together */
    real scales[SLOTS];
    qp_cost cost[HORIZON + 1]; /* with the folds */
    real spans[MAX_BOUNDS];
    active_bound working_set[MAX_ACTIVE];
    folded_bound folded[HORIZON * MAX_BOUNDS / 2];
    int active, folds;
    short free_rows[MAX_ACTIVE];                             /* from `active` on */
    uint32_t is_active[HORIZON + 1][(MAX_BOUNDS + 31) / 32]; /* a bit for each bound */
} dual_work;

/* Two positive numbers whose product the interior point drives to zero, at LANES stages. */
typedef struct {
    vec slack, dual, slack_step, dual_step;
} complementary;

/* The slack of `inner` is how far the bound is kept. With an L1 penalty, that of `outer` is how far
 * it is violated. */
typedef struct {
    vec margin, scale;
    complementary inner, outer;
} barrier_lanes;

typedef struct {
    barrier_lanes at[VECTORS(HORIZON)];
    real softness, regularisation, span, width;
} barrier;

typedef struct {
    barrier barriers[MAX_BOUNDS];
    qp_cost cost[HORIZON + 1]; /* of the Newton step */
    qp_vector step[HORIZON + 1];
} interior_work;

typedef struct {
    riccati_stage riccati[HORIZON + 1];
    real weighted[NX + NU][U0], gains[NU][NZ]; /* of the stage that is being factored */
#if NH > 0
    hessian_row hessian[NX + NU]; /* one stage's H, with the barriers of its rows */
#endif
    /* One at a time. Each user sets up all that it reads. */
    union {
        dual_work dual;
        interior_work interior;
        qp_cost lagrangian[HORIZON + 1];
    } of;

    qp_vector duals[HORIZON + 1]; /* the multipliers that the dual method starts from */
    real inverse[HORIZON][NU];    /* of each pivot's diagonal; apart, as it needs no padding */
    enum { NO_FACTORS, OF_PROBLEM, WITH_FOLDS } factors;
    bool reduced;                      /* whether those have the problem's gradient too */
    signed char factored[HORIZON][NU]; /* `fixed`, as it was for those OF_PROBLEM */

    /* The rest of the warm start. */
    qp_method start;
    int unfinished; /* the passes on the inputs so far, if the budget cut them short */
    bool cut_short; /* by the budget, in any method */
    signed char fixed[HORIZON][NU];    /* -1 or 1 where an input is at its lower or upper bound */
    int passed_stages;                 /* the most by which `duals` has yet to move on */
    uint32_t patterns[HORIZON + 1];    /* of the bounds that were active a sample before */
    unsigned char unrest[HORIZON + 1]; /* how lately they changed */
} qp_work;

/* riccati.c */
typedef enum {
    WHOLE_STEP,  /* closes the gaps */
    REVISED_SET, /* does that, and revises which inputs are fixed */
    NEWTON_STEP  /* corrects a step that has closed them */
} riccati_mode;
enum { NO_STAGE = -1 };
bool ctl_riccati_backward(qp_solver *qp, const qp_cost *cost, riccati_mode mode, int last_reduced,
                          int last_factored);
int ctl_riccati_forward(qp_solver *qp, qp_vector *step, riccati_mode mode);
void ctl_riccati_rows(qp_solver *qp, const active_bound *bounds, int count);
void ctl_step_rows(const qp_problem *p, qp_vector *step);
void ctl_clip_inputs(qp_solver *qp);

/* bounds.c */
void ctl_free_open_sides(qp_solver *qp);

/* qp.c */
bool ctl_factor_problem(qp_solver *qp);
void ctl_cost_from_solution(const qp_solver *qp, qp_cost *cost);
bool ctl_favours_dual(const qp_solver *qp);
void ctl_clear_multipliers(qp_solver *qp, qp_method method);
void ctl_note_active(qp_work *work, int k, const qp_bound *b);

/* scales.c */
void ctl_measure_units(qp_solver *qp);
real ctl_usual_curvature(const qp_solver *qp, int k, const qp_bound *b);
real ctl_dual_curvature(const qp_solver *qp, int k, const qp_bound *b);

/* warm_start.c and dual.c */
bool ctl_start_dual(qp_solver *qp);
bool ctl_solve_dual(qp_solver *qp, bool rolled_out);

/* barriers.c and interior_point.c */
int ctl_start_barriers(qp_solver *qp, bool relaxed, bool within_bounds);
bool ctl_proves_infeasible(const qp_solver *qp);
void ctl_read_multipliers(qp_solver *qp);
void ctl_guess_working_set(qp_solver *qp);
solver_status ctl_solve_interior(qp_solver *qp, bool relaxed, bool within_bounds);

#define BARRIER(qp, b) (&(qp)->work.of.interior.barriers[(b) - (qp)->problem.bounds])

INLINE bool has_l1(const qp_bound *b) {
    return b->l1 > 0 && !is_hard(b);
}

#endif
