/* A nonlinear optimal control problem by multiple shooting (Bock and Plitt, 1984), solved anew for
 * each measured state. Starting from zeroed memory, call ctl_init_nlp and set the problem, then:
 *
 *     ctl_linearise(nlp);          optional: the work that needs no state
 *     ctl_replan(nlp, x, &usable);
 *
 * The iterate, or plan, is the point z that the QP is posed at. Its state has NX entries: the
 * model's MODEL_STATES and, if the input's rate has a cost, the last input. The QP also keeps the
 * bounds and, without STAGE_HESSIANS, the weights. The Hessian is Gauss-Newton's unless it is
 * INDEFINITE, as an objective or an EXACT_HESSIAN may make it.
 */
#ifndef NLP_H
#define NLP_H

#include "../kernels/lanes_lu.h"
#include "../qp/qp.h"
#include "model.h"

#define MODEL_VARIABLES (MODEL_STATES + NU)
#define STORED_SLOPES (LOOPED_CHAIN ? 1 : SLOPES)
#define EQUATIONS (MODEL_STATES + ALGEBRAIC)
#define UNKNOWNS (NODES * EQUATIONS)
/* The length of the model's first argument. */
#define ARGUMENTS (MODEL_STATES + IMPLICIT * EQUATIONS)
#define CHAIN_WIDTH ((MODEL_STATES + NU + CHAIN_BLOCK - 1) / CHAIN_BLOCK * CHAIN_BLOCK)
#define TERM_OUTPUTS (1 + NH + NX + NU + HESSIAN_ENTRIES + ROW_ENTRIES)
#define WEIGHT_GROUPS (BY_STAGE ? VECTORS(HORIZON) : 1)
/* Whether a setting or a state can make the dynamics faster than the substeps were chosen for. */
#if ITERATIONS > 1 && !IMPLICIT && !LINEARISED &&                                                  \
    (NONLINEAR || MODEL_PARAMETERS + SHARED_MODEL_PARAMETERS > 0)
#define MAY_STIFFEN (SLOPES == 4)
#else
#define MAY_STIFFEN 0
#endif
#define SECANT (ITERATIONS > 1 && !INDEFINITE)

typedef struct {
    vec parameters[VECTORS(HORIZON + 1)][NP + 1];
    real reference[HORIZON + 1][NZ];
#if STAGE_HESSIANS
    weight weights[WEIGHT_GROUPS + 1][WEIGHTS]; /* running, then terminal */
    real cost_floor; /* what rounding may add to a stage's cost that is otherwise zero */
#endif
#if LINEARISED
    real operating_point[NZ];
    bool x_op_follows, u_op_follows; /* the reference, in place of that */
#endif
    bool bounds_changed; /* since the QP listed them */
} nlp_problem;

/* A count of iterations in one whole solve, with any restart. */
typedef struct {
    int sqp, qp;
} nlp_budget;

typedef struct {
    int iterations;   /* the most, up to ITERATIONS */
    real tolerance;   /* on the step, unless SAFEGUARDED */
    real feasibility; /* how far a hard constraint may be violated, relative to its size */
    nlp_budget budget;
} nlp_settings;

#if IMPLICIT
typedef struct {
    vec unknowns[UNKNOWNS];
    bool known;
} last_solution;

/* See implicit.c and newton.c. */
typedef struct {
    vec unknowns[UNKNOWNS], residuals[UNKNOWNS], z[ALGEBRAIC + 1];
    vec step[UNKNOWNS], last[UNKNOWNS], radius[UNKNOWNS];
    vec arguments[NODES][ARGUMENTS], jacobians[NODES][JACOBIAN_ENTRIES];
    vec matrix[UNKNOWNS][UNKNOWNS], sensitivities[UNKNOWNS][MODEL_VARIABLES];
    vec slopes[MODEL_STATES][MODEL_VARIABLES];
    last_solution solutions[VECTORS(HORIZON)][MOST_SUBSTEPS];
    int exchanges[LU_EXCHANGES(UNKNOWNS)];
    short columns[LU_PATTERN(UNKNOWNS)];
    bool filled[LU_PATTERN(UNKNOWNS)];
} newton_work;
#endif

#if STEP_CURVATURES
/* See hessian.c. Sensitivities are to the substep's (x, u), and Hessians are lower triangles. */
typedef struct {
    vec starts[MOST_SUBSTEPS][MODEL_STATES];
#if !IMPLICIT
    vec jacobians[SLOPES][JACOBIAN_ENTRIES];
#endif
    vec at[ARGUMENTS + NU][MODEL_VARIABLES], product[ARGUMENTS + NU][MODEL_VARIABLES];
    vec slopes[MODEL_STATES][MODEL_VARIABLES];
    vec model[MODEL_CURVATURES], substep[STEP_CURVATURES], total[STEP_CURVATURES];
} curvature_work;
#endif

#if OUTPUTS
/* The last that the model gave for a vector of stages, and from what. See outputs.c. */
typedef struct {
    vec z[NX + NU + OUTPUTS + OUTPUT_ENTRIES], parameters[MODEL_PARAMETERS + 1];
    enum { NO_OUTPUTS, VALUES_ALONE, WITH_SLOPES } known;
} kept_outputs;
#endif

/* Where the generated functions work, and leave their results. */
typedef struct {
#if SHARED_PARAMETERS
    vec scratch[VECTORS(SHARED_PARAMETERS) + SCRATCH]; /* first, as those outlast the plan */
#endif
#if IMPLICIT
    newton_work newton;
#else
    vec jacobians[STORED_SLOPES * JACOBIAN_ENTRIES + OUTPUT_ENTRIES + 1];
#endif
    vec entries[AB_ENTRIES + 1];
#if !SHARED_PARAMETERS
    vec scratch[SCRATCH + 1];
#endif
#if LOOPED_CHAIN
    vec sensitivities[4][MODEL_STATES][CHAIN_WIDTH];
#endif
#if STEP_CURVATURES
    curvature_work curvature;
#endif
#if TERMS
    vec outputs[TERM_OUTPUTS];
#endif
#if OUTPUTS
    kept_outputs kept[VECTORS(HORIZON + 1)];
#endif
} model_work;

/* A point at which the problem is evaluated. */
typedef struct {
    qp_vector z[HORIZON + 1];
#if ITERATIONS > 1
    real gaps[HORIZON][U0];
    real cost[CURVED ? HORIZON + 1 : 1];
#endif
} trial_point;

/* An estimate of the diagonal that Gauss-Newton leaves out. See curvature.c. */
typedef struct {
    real diagonal[HORIZON + 1][NZ], revision[HORIZON + 1][NZ];
    real cost;                 /* of the plan that it was made for */
    bool pressed[HORIZON + 1]; /* whether a stage's was made against a curved constraint */
    bool revised;
} secant;

/* Levenberg-Marquardt, in multiples of the diagonal of H. */
typedef struct {
    real all;
    real inputs[HORIZON][NU], last_steps[HORIZON][NU]; /* more, for an input that oscillates */
} damping;

/* What makes an INDEFINITE Hessian fit for the QP. See convexity.c. */
typedef struct {
    real span[NZ];     /* over which each variable may be expected to move */
    real slope, worth; /* the most that a span changes a stage's cost: to first order, and in all */
    real stiffness[HORIZON + 1][NH + 1]; /* added to H across each active row */
    int rung;
} convexity;

typedef enum { NO_GUESS, OF_INPUTS, OF_STATES_TOO } guess;

typedef struct {
    model_work model;
    trial_point trial;
#if EXACT_HESSIAN
    real costates[HORIZON][U0]; /* l[k] in the Lagrangian, cost + sum l[k]' (F(z[k]) - x[k+1]) */
#endif
#if LINEARISED
    real drift[HORIZON][U0]; /* the state that each operating point leads to */
#endif
#if SECANT
    secant secant;
#endif
#if ITERATIONS > 1
    damping damping;
#endif
#if INDEFINITE
    convexity convexity;
#endif
#if EXACT_HESSIAN
    vec multipliers[VECTORS(HORIZON + 1)][NH + 1]; /* of the rows */
#endif
    real cost[ITERATIONS > 1 ? HORIZON + 1 : 1]; /* of the plan */
    real gap;        /* how far the plan is from the dynamics, relative to its size */
    real recent_gap; /* its mean over the last few samples */
    real level;      /* that of the QP's scales, when the plan was made */
    real lost_at; /* if LINEARISED, the error at which the model stopped describing the machine */
    solver_status linearisation;
    bool used;          /* since it was last wiped */
    bool warm;          /* whether the next solve starts from this plan */
    guess guess;        /* what it starts from otherwise */
    bool solved;        /* whether the QP and its solution are those that made the plan */
    bool prepared;      /* whether the QP is that of the present plan and problem */
    bool model_changed; /* since the plan was made */
    bool linearised;    /* whether [A B] is that of the present operating point */
    bool factored;      /* whether the QP's matrices are those that it last factored */
    bool damped;        /* whether a step of this solve has had to be shortened */
    bool coarse;        /* whether the substeps were too long for the last plan */
    bool corrected;     /* whether the secant estimate is in use */
#if SHIFTED
    bool behind; /* whether the plan is the last sample's, and has yet to move on */
#endif
} nlp_work;

/* Of the last solve. */
typedef struct {
    int sqp_iterations, qp_iterations, attempts;
    bool restarted;
} nlp_info;

typedef struct {
    qp_solver qp;
    nlp_problem problem;
    nlp_work work;
    nlp_settings settings;
    nlp_info info;
} nlp_solver;

INLINE const real *plan(const nlp_solver *nlp, int k) {
    return nlp->qp.problem.stages[k].z;
}

INLINE real bounded_input(const nlp_solver *nlp, int k, const real *z, int input) {
    return within_limits(&nlp->qp.problem, k, U0 + input, z[U0 + input]);
}

/* problem.c. Stages run from `first` to before `end`. */
void ctl_init_nlp(nlp_solver *nlp, real feasibility);
void ctl_put_reference(nlp_solver *nlp, int first, int end, const real *values, int at, int count);
void ctl_put_parameters(nlp_solver *nlp, int first, int end, const real *values, int at, int count);
void ctl_put_shared_parameters(nlp_solver *nlp, const real *values, int at, int count);
void ctl_put_limits(nlp_solver *nlp, int first, int end, const real *lower, const real *upper,
                    int at, int count);
void ctl_put_penalties(nlp_solver *nlp, const real *l1, const real *l2, int at, int count);
void ctl_adopt_bounds(nlp_solver *nlp);

/* replan.c */
solver_status ctl_linearise(nlp_solver *nlp);
solver_status ctl_replan(nlp_solver *nlp, const real *x, bool *usable);
void ctl_forget_plan(nlp_solver *nlp);
void ctl_guess_plan(nlp_solver *nlp, const real *states, const real *inputs);

/* shift.c */
#if SHIFTED
void ctl_catch_up(nlp_solver *nlp);
void ctl_retract(nlp_solver *nlp);
#define fall_behind(nlp) ((nlp)->work.behind = true)
#else
#define ctl_catch_up(nlp) ((void)0)
#define ctl_retract(nlp) ((void)0)
#define fall_behind(nlp) ((void)0)
#endif

/* None of these disturbs the plan: check.c, shooting.c and objective.c. */
bool ctl_first_step_violates(nlp_solver *nlp, const real *x, const real *u);
void ctl_predict_once(nlp_solver *nlp, const real *z, real *next, real *A, real *B);
void ctl_evaluate_once(nlp_solver *nlp, const real *z, real *values, real *jacobian);
void ctl_set_trial(nlp_solver *nlp, real length);
real ctl_evaluate_trial(nlp_solver *nlp, int first, int end);

/* Nor do these, which need the plan to be `solved`: optimality.c and gain.c. */
void ctl_dynamics_multipliers(nlp_solver *nlp, int k, real *costate);
real ctl_kkt_residual(nlp_solver *nlp);
bool ctl_feedback_gain(nlp_solver *nlp, real *gain);

#endif
