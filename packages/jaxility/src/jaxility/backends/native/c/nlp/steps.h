/* The steps of the method, which only nlp/ uses. */
#ifndef NLP_STEPS_H
#define NLP_STEPS_H

#include "nlp.h"

/* integrator.c or implicit.c: from z = (x, u) over the intervals from `first`, one in each lane, or
 * over ONE_SAMPLE in all. With `derivatives`, [A B] is left at slopes_in(w). If z is `near_plan` in
 * every lane, Newton's method may start from its last solution. Where it fails, the result is NaN.
 */
enum { ONE_SAMPLE = -1 };
void ctl_integrate(model_work *w, int first, bool near_plan, const vec *restrict z,
                   const vec *restrict parameters, vec *restrict next, bool derivatives);

/* If MAY_STIFFEN: the model's states alone, in twice as many substeps. */
void ctl_integrate_finely(model_work *w, int first, const vec *z, const vec *parameters, vec *next);

/* outputs.c. The first is ctl_model_jacobian or ctl_model_value, for the intervals from `first`.
 * The second returns z with the outputs after it, as the terms take it. */
void ctl_model_keeping_outputs(model_work *w, int first, const vec *x, const vec *u, const vec *p,
                               vec *f, bool derivatives);
const vec *ctl_with_outputs(model_work *w, int k, const vec *z, const vec *p, bool derivatives);

/* hessian.c, with EXACT_HESSIAN: add the Hessian of costates[k]' F(z[k]), at the plan, to each
 * stage's H. It sets no other entries than those of `step_curvature_places`, and clears none. */
void ctl_add_dynamics_hessian(nlp_solver *nlp);

/* shooting.c and objective.c */
bool ctl_linearise_dynamics(nlp_solver *nlp);
bool ctl_linearise_objective(nlp_solver *nlp);
void ctl_advance(nlp_solver *nlp, int k, const real *z, real *next, bool derivatives);
void ctl_linearise_interval(nlp_solver *nlp, int k, const real *z, real *next, real (*AB)[NZ]);
void ctl_linearise_terms(nlp_solver *nlp, int k, real *z, real *gradient, real *C);
void ctl_trial_gaps(nlp_solver *nlp, real length, int stages, real *means);
void ctl_operating_point(const nlp_solver *nlp, int k, real *point);

/* curvature.c */
typedef struct {
    real modelled; /* the quadratic part of the step's cost, as the QP had it */
    real assumed;  /* how much of that was the secant estimate */
    real stale;    /* how much of that was for constraints that are now slack */
    real found;    /* how much should have been */
    real gaps;     /* what the gaps cost or gain */
    real linear;   /* the cost's changes to first order, whichever way */
    real noise;
} curvature;
curvature ctl_estimate_curvature(nlp_solver *nlp, bool relaxed, int gaps, bool revising);
curvature ctl_compare_curvature(const nlp_solver *nlp, bool relaxed, int gaps);
bool ctl_starts_straight(const nlp_solver *nlp, int stages);
void ctl_rescale_curvature(nlp_solver *nlp);
void ctl_adopt_curvature(nlp_solver *nlp);

/* convexity.c */
bool ctl_factor_convexified(nlp_solver *nlp);
real ctl_withheld(const nlp_solver *nlp);

/* optimality.c: a stage of the problem, linearised at a point z, whose rows are filled in. */
typedef struct {
    qp_vector z;
    real next[U0], AB[NX][NZ], C[ROW_ENTRIES + 1];
    real slope[NZ]; /* of the stage's cost, rows and next state, each times its multiplier */
} local_model;
void ctl_linearise_stage(nlp_solver *nlp, int k, local_model *m);
void ctl_adopt_multipliers(nlp_solver *nlp, real length);

/* check.c */
enum {
    REJECTED = 0,
    ACCEPTED = 1, /* the solve can end with the full step */
    TRUSTED = 2   /* it is near enough to Newton's step to need no line search */
};
typedef unsigned verdict;
real ctl_relative_gap(const nlp_solver *nlp, const real *means);
verdict ctl_check_step(nlp_solver *nlp, bool relaxed);
bool ctl_substeps_are_too_long(nlp_solver *nlp);
bool ctl_plan_starts_at(const nlp_solver *nlp, const real *x);
bool ctl_plan_is_feasible(const nlp_solver *nlp);

/* line_search.c */
typedef struct {
    real gaps[NX], constraints[SLOTS]; /* what a unit of each infeasibility costs */
} penalties;
real ctl_line_search(nlp_solver *nlp, penalties *penalty, bool relaxed, bool *in_noise);
real ctl_try_roll_out(nlp_solver *nlp, const penalties *penalty, bool relaxed, real least);

/* The leading stages that the next one takes the place of, a sample later. */
INLINE int short_stages(void) {
#if NON_UNIFORM
    int count = 0;
    while (count < HORIZON - 1 && durations[count] < (real)(1.5 * SAMPLE_TIME)) {
        ++count;
    }
    return count;
#else
    return HORIZON - 1;
#endif
}

/* sqp.c */
typedef enum {
    EXPECTED,
    JUMPED,   /* further than the plan's own motion explains */
    RELIEVED, /* the plan is for getting out of trouble that the machine is not in */
    FOREIGN   /* the plan is for a state, or a model, nothing like this one */
} surprise;
INLINE bool has_budget(const nlp_solver *nlp) {
    const nlp_budget *budget = &nlp->settings.budget;
    return nlp->info.attempts < budget->sqp && nlp->info.qp_iterations < budget->qp;
}
void ctl_measure_plan(nlp_solver *nlp);
solver_status ctl_pose_qp(nlp_solver *nlp);
solver_status ctl_improve_plan(nlp_solver *nlp, const real *x, surprise state);

#endif
