/* One sample: whether the last plan is a good start, and what to do if it proves not to be. */
#include "steps.h"

/* Relative gaps of a single iteration's plan. Past the first it has yet to settle. If they last,
 * the second means that the iteration is not keeping up, and the third that the plan is a fiction.
 */
#define UNSETTLED ((real)0.002)
#define LAGGING ((real)0.04)
#define ADRIFT ((real)0.1)

/* How many first stages pass in a sample, if more than one. */
INLINE real pace(void) {
#if NON_UNIFORM
    return at_least((real)SAMPLE_TIME / durations[0], 1);
#else
    return 1;
#endif
}

/* What a difference between two states would cost, roughly. */
static real distance(const nlp_solver *nlp, const real *a, const real *b) {
    real total = 0;
    UNROLL_SMALL
    for (int i = 0; i < MODEL_STATES; ++i) {
        const real part = (a[i] - b[i]) * nlp->qp.scales.root[i];
        total += part * part;
    }
    return total;
}

/* How the measured state stands to the plan, which expected it about one sample on. */
static surprise compare_with_plan(const nlp_solver *nlp, const real *x) {
    const qp_scales *s = &nlp->qp.scales;
    const real *now = plan(nlp, 0), *next = plan(nlp, 1), *reference = nlp->problem.reference[0];
    real unexplained = 0;
    bool outsized = false;
    UNROLL_SMALL
    for (int i = 0; i < MODEL_STATES; ++i) {
        /* The gap may hold a change of parameters, such as a foot's landing. */
        const real motion = pace() * (next[i] - now[i]), gap = nlp->qp.problem.stages[0].gap[i];
        const real explained = absolute(motion) + absolute(gap) + s->noise[i];
        const real part = absolute(x[i] - now[i] - motion / 2) - explained;
        unexplained = at_least(part * s->root[i], unexplained);
        /* A wild plan's costs can be too wild to weigh the states by. */
        const real own = absolute(x[i]) + absolute(x[i] - reference[i]);
        outsized |= part > 1000 * own && part > s->size[i] / 4;
    }
    const real origin[MODEL_STATES] = {0}, size = s->level * s->level;
    const real error = distance(nlp, x, reference);
    if (!(distance(nlp, x, now) <= (real)1e4 * (error + distance(nlp, x, origin))) ||
        (nlp->work.model_changed && nlp->work.gap > 10)) {
        return FOREIGN;
    }
    const real trouble = at_most(distance(nlp, now, reference), distance(nlp, next, reference));
    if (outsized || trouble > 1000 * error || (trouble > 25 * error && 1000 * trouble > size)) {
        return RELIEVED;
    }
    return 16 * unexplained * unexplained <= at_most(error, size) ? EXPECTED : JUMPED;
}

/* Whether the model's next state is nowhere near the plan's. A linearised model is expected to be
 * some way off, so it fails only if the machine is then no nearer to its reference. */
static bool first_step_strays(nlp_solver *nlp) {
    const qp_stage *here = &nlp->qp.problem.stages[0];
    real next[NX], gaps[NX];
    ctl_advance(nlp, 0, here->z, next, false);
    for (int i = 0; i < NX; ++i) {
        gaps[i] = absolute(next[i] - here[1].z[i]);
    }
#if LINEARISED
    const qp_scales *s = &nlp->qp.scales;
    real missed = 0, predicted = 0, point[NZ], *lost_at = &nlp->work.lost_at;
    ctl_operating_point(nlp, 0, point);
    for (int i = 0; i < MODEL_STATES; ++i) {
        real change = absolute(nlp->work.drift[0][i] - point[i]) + s->noise[i];
        for (int j = 0; j < NZ; ++j) {
            change += absolute((here->AB[i][j] - (real)(i == j)) * (here->z[j] - point[j]));
        }
        missed = at_least(gaps[i] * s->root[i], missed);
        predicted = at_least(predicted, change * s->root[i]);
    }
    /* A machine that tumbles passes through states that the model describes, and is still lost. */
    const real *reference = nlp->problem.reference[1], error = distance(nlp, next, reference);
    if (!are_finite(next, NX) ||
        (missed > predicted / 2 && error >= distance(nlp, here->z, reference))) {
        *lost_at = *lost_at > 0 ? at_most(*lost_at, error) : error;
        return true;
    }
    *lost_at = error > *lost_at / 4 ? *lost_at : 0;
    return *lost_at > 0;
#else
    return ctl_relative_gap(nlp, gaps) > 1;
#endif
}

/* A single iteration does not look at its result, but the next one's gaps show what it was worth. A
 * jump of the reference leaves large ones for a sample or two, so it is lasting ones that count.
 * A state that the plan did not expect is worth a look now. */
static solver_status judge(nlp_solver *nlp, solver_status status, surprise state, real gap) {
    const real lasting = at_most(nlp->work.recent_gap, gap);
    nlp->work.recent_gap += (at_most(gap, 2 * ADRIFT) - nlp->work.recent_gap) / 4;
    if (lasting > ADRIFT || gap > 2 || (state != EXPECTED && first_step_strays(nlp))) {
        return DIVERGED;
    }
    return status == SOLVED && lasting > LAGGING ? MAX_ITERATIONS : status;
}

void ctl_forget_plan(nlp_solver *nlp) {
    if (nlp->work.used) {
        ctl_forget_qp(&nlp->qp);
        const size_t kept = SHARED_PARAMETERS * sizeof(real); /* they start the model's scratch */
        memset((char *)&nlp->work + kept, 0, sizeof nlp->work - kept);
    }
}

static solver_status plan_afresh(nlp_solver *nlp, const real *x) {
    nlp->info.restarted |= nlp->work.warm;
    ctl_forget_plan(nlp);
    nlp->work.used = true;
    for (int k = 0; k <= HORIZON; ++k) {
        real *z = nlp->qp.problem.stages[k].z;
        memcpy(z, x, NX * sizeof(real));
        for (int input = 0; k < HORIZON && input < NU; ++input) {
            z[U0 + input] = bounded_input(nlp, k, nlp->problem.reference[k], input);
        }
    }
    nlp->work.linearisation = ctl_pose_qp(nlp);
    return ctl_improve_plan(nlp, x, EXPECTED);
}

/* Each has a row for each stage, with no padding, or is NULL. Inputs default to their reference. */
void ctl_guess_plan(nlp_solver *nlp, const real *states, const real *inputs) {
    ctl_forget_plan(nlp);
    nlp->work.used = true;
    nlp->work.guess = states ? OF_STATES_TOO : OF_INPUTS;
    qp_stage *stages = nlp->qp.problem.stages;
    for (int k = 0; states && k <= HORIZON; ++k) {
        memcpy(stages[k].z, &states[k * MODEL_STATES], MODEL_STATES * sizeof(real));
    }
    for (int k = 0; k < HORIZON; ++k) {
        const real *u = inputs ? &inputs[k * NU] : &nlp->problem.reference[k][U0];
        for (int input = 0; input < NU; ++input) {
            stages[k].z[U0 + input] = within_limits(&nlp->qp.problem, k, U0 + input, u[input]);
        }
        memcpy(&stages[k + 1].z[MODEL_STATES], &stages[k].z[U0],
               (NX - MODEL_STATES) * sizeof(real));
    }
}

static solver_status plan_from_guess(nlp_solver *nlp, const real *x) {
    qp_stage *stages = nlp->qp.problem.stages;
    const int given = nlp->work.guess == OF_STATES_TOO ? MODEL_STATES : 0;
    memcpy(&stages[0].z[given], &x[given], (size_t)(NX - given) * sizeof(real));
    for (int k = 0; !given && k < HORIZON; ++k) {
        ctl_advance(nlp, k, stages[k].z, stages[k + 1].z, false);
    }
    nlp->work.linearisation = ctl_pose_qp(nlp);
    ctl_measure_plan(nlp);
    return ctl_improve_plan(nlp, x, EXPECTED);
}

solver_status ctl_linearise(nlp_solver *nlp) {
    nlp_work *work = &nlp->work;
    ctl_adopt_bounds(nlp);
    ctl_catch_up(nlp);
    if (work->warm && !work->prepared) {
        work->linearisation = ctl_pose_qp(nlp);
        work->prepared = true;
    }
    return work->warm ? work->linearisation : SOLVED;
}

/* Plan from the finite state x. `usable` says whether there is then a plan to follow. */
solver_status ctl_replan(nlp_solver *nlp, const real *x, bool *usable) {
    nlp_work *work = &nlp->work;
    ctl_linearise(nlp);
    nlp->info = (nlp_info){0};
    const surprise state = work->warm ? compare_with_plan(nlp, x) : FOREIGN;
    /* After a sensor's glitch the plan is for another state. An iteration from there would
     * compound the error, unless the model is as good as linear along it. */
    const bool unsettled = work->gap > UNSETTLED || work->corrected || work->model_changed;
    const real gap = work->model_changed && !SHIFTED ? 0 : work->gap;
#if MAY_STIFFEN
    const bool doubtful = state != EXPECTED || work->model_changed || work->coarse;
#endif
    solver_status warm = SOLVED;
    bool afresh = state == FOREIGN || (state == RELIEVED && unsettled);
    if (work->guess != NO_GUESS) {
        warm = plan_from_guess(nlp, x);
        work->guess = NO_GUESS;
        afresh = !has_solution(warm);
        nlp->info.restarted = afresh && has_budget(nlp);
    } else if (!afresh) {
        warm = ctl_improve_plan(nlp, x, state);
        /* A step that undoes a far larger plan leaves that plan's rounding, if not its shape. */
        afresh = !has_solution(warm) || nlp->qp.scales.cancels;
    }
    if (afresh && !has_budget(nlp)) {
        warm = warm == SOLVED ? MAX_ITERATIONS : warm;
        afresh = false;
    }
    const solver_status status = afresh ? plan_afresh(nlp, x) : warm;
    /* A single iteration that fails with no outside cause is running away, and must say so. */
    const bool runaway = !has_solution(warm) && ITERATIONS == 1 && state == EXPECTED;
    *usable = has_solution(status);
    work->warm = *usable && !runaway;
    work->prepared = false;
    ctl_shift_qp(&nlp->qp, short_stages());
    fall_behind(nlp);
    if (!work->warm) {
        return runaway ? warm : status;
    }
    if (LINEARISED) {
        return first_step_strays(nlp) ? DIVERGED : status;
    }
#if MAY_STIFFEN
    if (doubtful || nlp->info.attempts > 1) {
        work->coarse = ctl_substeps_are_too_long(nlp);
    }
    if (work->coarse) {
        return DIVERGED;
    }
#endif
    return ITERATIONS > 1 ? status : judge(nlp, status, state, afresh ? 0 : gap);
}
