/* The life cycle, the control step and its results. */
#include "front.h"

#ifdef CTL_RECORDER
#define OWN_SIZE CTL_RECORDER_OFFSET
void ctl_start_recorder(ctl_workspace *workspace);
#else
#define OWN_SIZE sizeof(ctl_workspace)
#define ctl_start_recorder(workspace) ((void)0)
#endif

int ctl_init(ctl_workspace *workspace) {
    if (!workspace || (uintptr_t)workspace % CTL_WORKSPACE_ALIGNMENT != 0) {
        return CTL_BAD_ARGUMENT;
    }
    front *f = memset(workspace, 0, OWN_SIZE);
    if (!ctl_solver_init(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    f->magic = MAGIC;
    ctl_start_estimator(workspace);
    if (!ctl_apply_defaults(workspace)) {
        ctl_destroy(workspace);
        return CTL_BAD_ARGUMENT;
    }
    ctl_reset(workspace);
    ctl_start_recorder(workspace);
    return CTL_OK;
}

int ctl_reset(ctl_workspace *workspace) {
    front *f = front_of(workspace);
    if (!f) {
        return CTL_NOT_INITIALISED;
    }
    ctl_solver_reset(workspace);
    ctl_reset_estimator(workspace);
    f->has_sent = false;
#ifdef CTL_FEET
    memset(f->gait.memory, 0, sizeof f->gait.memory);
    f->gait.last[0] = 0;
    f->gait.laid_out = false;
#endif
#ifdef CTL_COMPOSED
    ctl_reset_guard(&f->guard);
#endif
    return CTL_OK;
}

int ctl_destroy(ctl_workspace *workspace) {
    front *f = front_of(workspace);
    if (!f) {
        return CTL_NOT_INITIALISED;
    }
    ctl_solver_destroy(workspace);
    f->magic = 0;
    return CTL_OK;
}

int ctl_prepare(ctl_workspace *workspace) {
    if (!front_of(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    ctl_lay_out_gait(workspace);
    ctl_hand_over(workspace);
    return ctl_solver_prepare(workspace);
}

static void send(front *f, const ctl_real *u) {
    memcpy(f->last_input, u, sizeof f->last_input);
#if CTL_DELAY
    /* Before the first, the machine is taken to have had this input all along. */
    for (int i = f->has_sent ? CTL_DELAY : 0; i <= CTL_DELAY; ++i) {
        memcpy(f->sent[i], u, sizeof f->sent[i]);
    }
#endif
    f->has_sent = true;
}

int ctl_set_applied_input(ctl_workspace *workspace, const ctl_real *u) {
    front *f = front_of(workspace);
    if (!f || !u || !all_finite(u, CTL_NU)) {
        return refusal(workspace);
    }
    send(f, u);
    ctl_note_input(workspace, u);
    return CTL_OK;
}

/* The stage that a plan has reached at this age. */
static int stage_at(int age) {
    int k = EVEN_GRID ? age : 0;
    ctl_real left = ((ctl_real)age + (ctl_real)1e-3) * (ctl_real)CTL_DT;
    while (!EVEN_GRID && k < CTL_HORIZON - 1 && (left -= time_step(k)) >= 0) {
        ++k;
    }
    return k;
}

#if CTL_DELAY
/* Move the inputs on by a sample, and the state on to when the next one will act. */
static void cross_delay(ctl_workspace *workspace, front *f, ctl_real *x) {
    if (!f->has_sent) {
        ctl_real resting[CTL_NU];
        ctl_solver_resting_input(workspace, resting);
        send(f, resting);
    }
    memmove(f->sent, f->sent + 1, CTL_DELAY * sizeof f->sent[0]);
    for (int i = 0; i < CTL_DELAY && all_finite(x, CTL_NX); ++i) {
        ctl_solver_predict(workspace, x, f->sent[i], x, NULL, NULL);
    }
}
#else
#define cross_delay(...)
#endif

int ctl_feedback(ctl_workspace *workspace, const ctl_real *x, ctl_real *u) {
    front *f = front_of(workspace);
#ifdef CTL_NY
    ctl_real estimate[CTL_NX];
    x = f && u ? ctl_state_for_step(workspace, x, estimate) : x;
#endif
    if (!f || !x || !u) {
        return refusal(workspace);
    }
    ctl_real start[CTL_NX], own[CTL_NU];
    memcpy(start, x, sizeof start);
#if CTL_DELAY || QUATERNIONS
    memcpy(f->measured, x, sizeof start);
#endif
    cross_delay(workspace, f, start);

    const bool known = all_finite(start, CTL_NX);
    f->plan_age = known ? 0 : f->plan_age + (stage_at(f->plan_age) < CTL_HORIZON - 1);
    ctl_settle_gait(workspace, start);
    int status = ctl_solver_step(workspace, start, known ? -1 : stage_at(f->plan_age), own);
    status = CTL_DELAY && !known && all_finite(x, CTL_NX) ? CTL_DIVERGED : status;
    send(f, own);
#ifdef CTL_COMPOSED
    ctl_guard_step(workspace, status, x, start, own);
#endif
    ctl_advance_gait(workspace, start);
    ctl_note_input(workspace, own);
    memcpy(u, own, sizeof own);
    return status;
}

int ctl_step(ctl_workspace *workspace, const ctl_real *x, ctl_real *u) {
    return ctl_feedback(workspace, x, u);
}

ctl_real ctl_stage_time(int stage) {
    ctl_real time =
        stage >= 0 && stage <= CTL_HORIZON ? CTL_DELAY * (ctl_real)CTL_DT : (ctl_real)NAN;
    for (int k = 0; k < stage && k < CTL_HORIZON; ++k) {
        time += time_step(k);
    }
    return time;
}

static bool has_stage(const ctl_workspace *workspace, int stage, int last) {
    return front_of(workspace) && stage >= 0 && stage <= last;
}

int ctl_get_predicted_state(const ctl_workspace *workspace, int stage, ctl_real *x) {
    if (!has_stage(workspace, stage, CTL_HORIZON) || !x) {
        return refusal(workspace);
    }
    ctl_solver_predicted_state(workspace, stage, x);
    return CTL_OK;
}

int ctl_get_predicted_input(const ctl_workspace *workspace, int stage, ctl_real *u) {
    if (!has_stage(workspace, stage, CTL_HORIZON - 1) || !u) {
        return refusal(workspace);
    }
    ctl_solver_predicted_input(workspace, stage, u);
    return CTL_OK;
}

int ctl_get_predicted_constraints(ctl_workspace *workspace, int stage, ctl_real *h) {
    if (!has_stage(workspace, stage, CTL_HORIZON) || !h) {
        return refusal(workspace);
    }
    ctl_solver_predicted_constraints(workspace, (stages){stage, stage + 1}, h);
    return CTL_OK;
}

int ctl_get_plan(ctl_workspace *workspace, ctl_real *x, ctl_real *u, ctl_real *h) {
    if (!front_of(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    for (int k = 0; x && k <= CTL_HORIZON; ++k) {
        ctl_solver_predicted_state(workspace, k, &x[k * CTL_NX]);
    }
    for (int k = 0; u && k < CTL_HORIZON; ++k) {
        ctl_solver_predicted_input(workspace, k, &u[k * CTL_NU]);
    }
    if (h && CTL_NH > 0) {
        ctl_solver_predicted_constraints(workspace, (stages){0, CTL_HORIZON + 1}, h);
    }
    return CTL_OK;
}

int ctl_get_cost(ctl_workspace *workspace, ctl_real *cost) {
    if (!front_of(workspace) || !cost) {
        return refusal(workspace);
    }
    *cost = ctl_solver_cost(workspace);
    return CTL_OK;
}

int ctl_get_violation(ctl_workspace *workspace, ctl_real *violation) {
    if (!front_of(workspace) || !violation) {
        return refusal(workspace);
    }
    *violation = ctl_solver_violation(workspace);
    return CTL_OK;
}

int ctl_get_iterations(const ctl_workspace *workspace, int *sqp, int *qp) {
    if (!front_of(workspace) || !sqp || !qp) {
        return refusal(workspace);
    }
    const effort spent = ctl_solver_effort(workspace);
    *sqp = spent.sqp_iterations;
    *qp = spent.qp_iterations;
    return CTL_OK;
}

int ctl_get_restarted(const ctl_workspace *workspace, int *restarted) {
    if (!front_of(workspace) || !restarted) {
        return refusal(workspace);
    }
    *restarted = ctl_solver_effort(workspace).restarted;
    return CTL_OK;
}

static void give(ctl_real *to, const ctl_real *from, int count) {
    if (to) {
        memcpy(to, from, (size_t)count * sizeof *from);
    }
}

int ctl_get_reference(const ctl_workspace *workspace, ctl_real *x_ref, ctl_real *u_ref) {
    ctl_real of_state[CTL_NX], of_input[CTL_NU];
    if (!front_of(workspace)) {
        return CTL_NOT_INITIALISED;
    }
    ctl_solver_reference(workspace, of_state, of_input);
    give(x_ref, of_state, CTL_NX);
    give(u_ref, of_input, CTL_NU);
    return CTL_OK;
}

int ctl_get_multipliers(ctl_workspace *workspace, int stage, ctl_real *x, ctl_real *u, ctl_real *h,
                        ctl_real *dynamics) {
    ctl_real of_limits[LIMITS] = {0}, of_dynamics[CTL_NX] = {0};
    if (!has_stage(workspace, stage, CTL_HORIZON) ||
        !ctl_solver_multipliers(workspace, stage, of_limits, of_dynamics)) {
        return refusal(workspace);
    }
    give(x, of_limits + ON_STATES, CTL_NX);
    give(u, of_limits + ON_INPUTS, CTL_NU);
    give(h, of_limits + ON_ROWS, CTL_NH);
    give(dynamics, of_dynamics, CTL_NX);
    return CTL_OK;
}

static ctl_real *row_of(ctl_real *rows, int count, int width, int k) {
    return rows && k < count ? &rows[k * width] : NULL;
}

int ctl_get_plan_multipliers(ctl_workspace *workspace, ctl_real *x, ctl_real *u, ctl_real *h,
                             ctl_real *dynamics) {
    const int N = CTL_HORIZON;
    int status = CTL_OK;
    for (int k = 0; k <= N && status == CTL_OK; ++k) {
        status =
            ctl_get_multipliers(workspace, k, row_of(x, N + 1, CTL_NX, k), row_of(u, N, CTL_NU, k),
                                row_of(h, N + 1, CTL_NH, k), row_of(dynamics, N, CTL_NX, k));
    }
    return status;
}

int ctl_get_residual(ctl_workspace *workspace, ctl_real *residual) {
    return front_of(workspace) && residual && ctl_solver_residual(workspace, residual)
               ? CTL_OK
               : refusal(workspace);
}

#if CTL_DELAY || QUATERNIONS
/* From a gain on the plan's first state to one on the state that was measured. */
static void carry_back(ctl_workspace *workspace, const front *f, ctl_real (*gain)[CTL_NX]) {
    ctl_real path[CTL_DELAY + 1][CTL_NX], first[CTL_NX];
    memcpy(path[0], f->measured, sizeof path[0]);
#if CTL_DELAY
    for (int i = 0; i < CTL_DELAY; ++i) {
        ctl_solver_predict(workspace, path[i], f->sent[i], path[i + 1], NULL, NULL);
    }
#endif
    ctl_solver_predicted_state(workspace, 0, first);
    for (const int *at = quaternions; at < quaternions + QUATERNIONS; ++at) {
        for (int e = 0; are_opposed(&path[CTL_DELAY][*at], &first[*at]) && e < 4 * CTL_NU; ++e) {
            gain[e / 4][*at + e % 4] *= -1;
        }
    }
#if CTL_DELAY
    for (int i = CTL_DELAY - 1; i >= 0; --i) {
        ctl_real A[CTL_NX][CTL_NX], B[CTL_NX][CTL_NU];
        ctl_solver_predict(workspace, path[i], f->sent[i], first, (ctl_real *)A, (ctl_real *)B);
        for (int input = 0; input < CTL_NU; ++input) {
            ctl_real product[CTL_NX] = {0};
            for (int e = 0; e < CTL_NX * CTL_NX; ++e) {
                product[e % CTL_NX] += gain[input][e / CTL_NX] * A[e / CTL_NX][e % CTL_NX];
            }
            memcpy(gain[input], product, sizeof product);
        }
    }
#endif
}
#else
#define carry_back(...)
#endif

int ctl_get_gain(ctl_workspace *workspace, ctl_real *K) {
    const front *f = front_of(workspace);
    ctl_real gain[CTL_NU][CTL_NX];
    if (!f || !K || !ctl_solver_gain(workspace, (ctl_real *)gain)) {
        return refusal(workspace);
    }
    carry_back(workspace, f, gain);
    memcpy(K, gain, sizeof gain);
    return CTL_OK;
}

int ctl_predict(ctl_workspace *workspace, const ctl_real *x, const ctl_real *u, ctl_real *next,
                ctl_real *A, ctl_real *B) {
    if (INSTANTANEOUS || !front_of(workspace) || !x || !u || !next || !A != !B) {
        return refusal(workspace);
    }
    ctl_solver_predict(workspace, x, u, next, A, B);
    return IMPLICIT_MODEL && !all_finite(next, CTL_NX) ? CTL_DIVERGED : CTL_OK;
}

int ctl_evaluate(ctl_workspace *workspace, const ctl_real *x, const ctl_real *u, ctl_real *values,
                 ctl_real *jacobian) {
    if (INSTANTANEOUS || !front_of(workspace) || !x || !u || !values) {
        return refusal(workspace);
    }
    ctl_solver_evaluate(workspace, x, u, values, jacobian);
    return CTL_OK;
}
