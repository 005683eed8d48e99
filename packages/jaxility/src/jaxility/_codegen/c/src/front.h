/* Between the interface and a back end. The front checks every argument, and holds what is the same
 * for any solver: which settings follow others, the inputs on their way, and the policy's guard. */
#ifndef FRONT_H
#define FRONT_H

#include <stdint.h>

#include "settings.h"
#ifdef CTL_COMPOSED
#include "guard.h"
#endif

#define MAGIC 0x4a61786cu

#ifdef CTL_FEET
/* A memory starts as zeros, and its first entry is zero until it has seen a state. */
typedef struct {
    ctl_real memory[GAIT_MEMORY], last[GAIT_MEMORY]; /* for the next step, and the last one's */
    ctl_real postures[CTL_HORIZON + 1][CTL_NX];
    bool laid_out; /* whether the solver has the references and parameters of `memory` */
} gait;
#endif

/* It lies first in the workspace. */
typedef struct {
    following following;
    ctl_real last_input[CTL_NU]; /* from which the input's rate counts */
#if CTL_DELAY
    ctl_real sent[CTL_DELAY + 1]
                 [CTL_NU]; /* those that the last step had still to come, and its own */
#endif
#if CTL_DELAY || QUATERNIONS
    ctl_real measured[CTL_NX];
#endif
#ifdef CTL_FEET
    gait gait;
#endif
    uint32_t magic;
    int plan_age; /* samples since the plan was made */
    bool has_sent;
#ifdef CTL_COMPOSED
    guard guard;
#endif
} front;

/* NULL if the workspace has not been initialised. */
static inline front *front_of(const ctl_workspace *workspace) {
    front *f = (front *)workspace;
    return f && (uintptr_t)f % CTL_WORKSPACE_ALIGNMENT == 0 && f->magic == MAGIC ? f : NULL;
}

static inline int refusal(const ctl_workspace *workspace) {
    return front_of(workspace) ? CTL_BAD_ARGUMENT : CTL_NOT_INITIALISED;
}

/* setters.c */
bool ctl_apply_defaults(ctl_workspace *workspace);

/* What a back end defines. One that returns false has changed nothing. ------------------------- */

/* From `first` to before `end`. */
typedef struct {
    int first, end;
} stages;

typedef struct {
    int sqp_iterations, qp_iterations;
    bool restarted;
} effort;

/* On a zeroed workspace. */
bool ctl_solver_init(ctl_workspace *workspace);
void ctl_solver_reset(ctl_workspace *workspace);
void ctl_solver_destroy(ctl_workspace *workspace);
int ctl_solver_prepare(ctl_workspace *workspace);
/* Plan from `start`, if `stale` is negative. Otherwise that is the stage of the last plan to
 * follow. */
int ctl_solver_step(ctl_workspace *workspace, const ctl_real *start, int stale, ctl_real *u);
/* The first stage's reference, within its bounds. */
void ctl_solver_resting_input(const ctl_workspace *workspace, ctl_real *u);

void ctl_solver_set_state_reference(ctl_workspace *workspace, stages at, const ctl_real *x_ref);
void ctl_solver_set_input_reference(ctl_workspace *workspace, stages at, const ctl_real *u_ref);
/* With ANY_SHARED, the values are all of one parameter, and a shared one comes for all stages. */
void ctl_solver_set_parameters(ctl_workspace *workspace, stages at, const ctl_real *values,
                               int offset, int count);
const ctl_real *ctl_solver_shared_parameters(const ctl_workspace *workspace, int offset);
/* At all running stages, or at one stage, one of the BLOCKS weighs `scale` times W. */
void ctl_solver_set_weight(ctl_workspace *workspace, stages at, int block, const ctl_real *W,
                           ctl_real scale);
/* `offset` is among the LIMITS. A NULL penalty stays as it is, and the back end checks the pair. */
bool ctl_solver_set_limits(ctl_workspace *workspace, stages at, int offset, int count,
                           const ctl_real *lower, const ctl_real *upper);
const ctl_real *ctl_solver_limits(const ctl_workspace *workspace, int stage, int offset,
                                  bool upper);
bool ctl_solver_set_penalties(ctl_workspace *workspace, int offset, int count, const ctl_real *l1,
                              const ctl_real *l2);
void ctl_solver_set_plan(ctl_workspace *workspace, const ctl_real *x, const ctl_real *u);
void ctl_solver_set_budget(ctl_workspace *workspace, int iterations, int qp_iterations);

void ctl_solver_reference(const ctl_workspace *workspace, ctl_real *x_ref, ctl_real *u_ref);
void ctl_solver_predicted_state(const ctl_workspace *workspace, int stage, ctl_real *x);
void ctl_solver_predicted_input(const ctl_workspace *workspace, int stage, ctl_real *u);
void ctl_solver_predicted_constraints(ctl_workspace *workspace, stages at, ctl_real *h);
ctl_real ctl_solver_cost(ctl_workspace *workspace);
ctl_real ctl_solver_violation(ctl_workspace *workspace);
effort ctl_solver_effort(const ctl_workspace *workspace);
bool ctl_solver_multipliers(ctl_workspace *workspace, int stage, ctl_real *of_limits,
                            ctl_real *of_dynamics);
bool ctl_solver_residual(ctl_workspace *workspace, ctl_real *residual);
/* By the plan's first state. */
bool ctl_solver_gain(ctl_workspace *workspace, ctl_real *gain);
void ctl_solver_predict(ctl_workspace *workspace, const ctl_real *x, const ctl_real *u,
                        ctl_real *next, ctl_real *A, ctl_real *B);
void ctl_solver_evaluate(ctl_workspace *workspace, const ctl_real *x, const ctl_real *u,
                         ctl_real *values, ctl_real *jacobian);

#ifdef CTL_FEET
/* gait.c, and what is generated for it. */
void ctl_set_posture(gait *g, stages at, const ctl_real *x_ref);
void ctl_lay_out_gait(ctl_workspace *workspace);
void ctl_settle_gait(ctl_workspace *workspace, const ctl_real *x);
void ctl_advance_gait(ctl_workspace *workspace, const ctl_real *x);
void ctl_model_gait_settle(const ctl_real *arguments, ctl_real *results);
void ctl_model_gait_stage(const ctl_real *arguments, ctl_real *results);
void ctl_model_gait_advance(const ctl_real *arguments, ctl_real *results);
#else
#define ctl_lay_out_gait(...) ((void)0)
#define ctl_settle_gait(...) ((void)0)
#define ctl_advance_gait(...) ((void)0)
#endif

#ifdef CTL_NY
/* The estimator's. ctl_state_for_step returns `x` or, for NULL, the estimate in `room`. */
void ctl_start_estimator(ctl_workspace *workspace);
void ctl_reset_estimator(ctl_workspace *workspace);
const ctl_real *ctl_state_for_step(ctl_workspace *workspace, const ctl_real *x, ctl_real *room);
void ctl_note_input(ctl_workspace *workspace, const ctl_real *u);
void ctl_note_parameters(ctl_workspace *workspace, stages at, const ctl_real *values, int offset,
                         int count);
#else
#define ctl_start_estimator(...) ((void)0)
#define ctl_reset_estimator(...) ((void)0)
#define ctl_note_input(...) ((void)0)
#define ctl_note_parameters(...) ((void)0)
#endif
#if CTL_ESTIMATED
void ctl_hand_over(ctl_workspace *workspace); /* the estimated parameters, to the solver */
#else
#define ctl_hand_over(...) ((void)0)
#endif

/* The input that the next one follows. */
static inline void last_input(const ctl_workspace *workspace, ctl_real *u) {
    const front *f = (const front *)workspace;
    if (f->has_sent) {
        memcpy(u, f->last_input, sizeof f->last_input);
    } else {
        ctl_solver_resting_input(workspace, u);
    }
}

#endif
