/* SQP. With one iteration it takes the full step, which is the real-time iteration of
 * Diehl, Bock and Schloeder (2005). Otherwise it searches along each step until one can stand: if
 * SAFEGUARDED, as soon as the nonlinear problem bears it out, and if not, when it is negligible. */
#include "steps.h"

/* The iterations that an old plan has in which to reach the measured state. */
#define PATIENCE 12
#define MAX_DAMPING ((real)1e6)
/* How much of a step damping may withhold, relative to the scale, for the step to stand. */
#define SETTLED ((real)0.01)

#if SECANT
/* Give the QP the secant estimate and the damping. */
static void regularise(nlp_solver *nlp) {
    const damping *d = &nlp->work.damping;
    qp_problem *p = &nlp->qp.problem;
    for (int k = 0; k <= HORIZON; ++k) {
        real *diagonal = p->cost[k].diagonal;
        memcpy(diagonal, nlp->work.secant.diagonal[k], NZ * sizeof(real));
        for (int j = 0; d->all > 0 && j < NX + NU; ++j) {
            diagonal[slot(j)] += d->all * hessian_at(p, k < HORIZON ? k : k - 1)[j][slot(j)];
        }
        for (int j = 0; nlp->work.damped && k < HORIZON && j < NU; ++j) {
            diagonal[U0 + j] += d->inputs[k][j] * hessian_at(p, k)[NX + j][U0 + j];
        }
    }
    p->keeps_units = d->all != 0;
    nlp->work.factored = false;
}
#endif

/* Form and factor the QP at the plan. */
solver_status ctl_pose_qp(nlp_solver *nlp) {
    const bool usable = ctl_linearise_dynamics(nlp) && ctl_linearise_objective(nlp);
    nlp->work.solved = false;
#if SECANT
    ctl_rescale_curvature(nlp);
    if (nlp->work.damped || nlp->work.corrected) {
        regularise(nlp);
    }
#endif
#if INDEFINITE
    return !usable ? DIVERGED : ctl_factor_convexified(nlp) ? SOLVED : NOT_CONVEX;
#else
    const bool same = LINEARISED && !STAGE_HESSIANS && nlp->work.factored;
    nlp->work.factored = usable;
    if (!usable) {
        return DIVERGED;
    }
    return (same ? ctl_reuse_factors(&nlp->qp) : ctl_factor_qp(&nlp->qp)) ? SOLVED : NOT_CONVEX;
#endif
}

/* A `relaxed` solution's multipliers say nothing of the problem's. */
static void take_step(nlp_solver *nlp, real length, bool relaxed) {
    if (EXACT_HESSIAN && !relaxed) {
        ctl_adopt_multipliers(nlp, length);
    }
    for (int k = 0; k <= HORIZON; ++k) {
        real *z = nlp->qp.problem.stages[k].z;
        UNROLL_SMALL
        for (int j = 0; j < NZ; j += LANES) {
            store(&z[j], load(&z[j]) + length * load(&nlp->qp.solution.step[k][j]));
        }
    }
    ctl_retract(nlp);
    nlp->work.warm = true;
    nlp->work.model_changed = false;
    nlp->work.level = nlp->qp.scales.level;
#if SECANT
    ctl_adopt_curvature(nlp);
#endif
}

/* What comes next is judged by the plan's own sizes, and not by those of a step not taken. */
void ctl_measure_plan(nlp_solver *nlp) {
    memset(nlp->qp.solution.step, 0, sizeof nlp->qp.solution.step);
    ctl_measure_sizes(&nlp->qp);
    nlp->work.level = nlp->qp.scales.level;
}

static solver_status solve_from(nlp_solver *nlp, const real *x) {
    nlp->qp.settings.budget = nlp->settings.budget.qp - nlp->info.qp_iterations;
    const solver_status status = ctl_solve_qp(&nlp->qp, x);
    nlp->work.solved = has_solution(status);
    ++nlp->info.sqp_iterations;
    nlp->info.qp_iterations += nlp->qp.solution.iterations;
    return status;
}

#if ITERATIONS > 1
/* The largest entry of the step, relative to its variable's scale. `taken` is 1 for the step as it
 * might be without damping, and 0 for only the part that damping withholds. */
static real step_size(const nlp_solver *nlp, real taken) {
    const damping *d = &nlp->work.damping;
    const qp_scales *s = &nlp->qp.scales;
    real size = 0;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NZ; ++j) {
            const bool input = k < HORIZON && j >= U0 && j < U0 + NU;
            const real withheld = d->all + (input ? d->inputs[k][j - U0] : 0);
            const real step =
                absolute(nlp->qp.solution.step[k][j]) * (taken + withheld) - s->noise[j];
            size = step > size * s->scale[j] ? step / s->scale[j] : size;
        }
    }
    return size;
}

/* An input whose step reverses has curvature that Gauss-Newton misses, as at a tyre's peak force.
 * Damping it alone leaves the others their full steps. */
static void damp_oscillations(damping *d, const qp_solver *qp) {
    for (int k = 0; k < HORIZON; ++k) {
        for (int j = 0; j < NU; ++j) {
            real *own = &d->inputs[k][j], *last = &d->last_steps[k][j];
            /* A saturated input's steps are rounding, which reverses at random. */
            const real found = qp->solution.step[k][U0 + j];
            const real step = absolute(found) > QP_TOLERANCE * qp->scales.scale[U0 + j] ? found : 0;
            if (step * *last < (real)-0.5 * *last * *last) {
                *own = at_most(2 * *own + (real)0.5, MAX_DAMPING);
            } else if (step * *last > 0) {
                *own *= (real)0.7;
            }
            *last = step;
        }
    }
}

/* Whether to end with the full step, which the check has `accepted` or not. */
static bool has_converged(const nlp_solver *nlp, bool accepted) {
#if INDEFINITE
    if (!(ctl_withheld(nlp) <= (SAFEGUARDED ? SETTLED / 10 : nlp->settings.tolerance))) {
        return false;
    }
#endif
    if (!SAFEGUARDED) {
        return step_size(nlp, 1) < nlp->settings.tolerance;
    }
    /* A linearisation says little of a plan far larger than the one that it was made at. From rest,
     * a car's steering seems to do nothing. And a damped step may pass just because it is short. */
    const bool bold = NONLINEAR && !LINEARISED && nlp->qp.scales.level > 10 * nlp->work.level;
    return accepted && !bold && (INDEFINITE || !nlp->work.damped || step_size(nlp, 0) < SETTLED);
}

/* The last plan is a sample behind, and the step is what moves it on. In a quick motion along a
 * limit, its linearisation may then admit no solution though the plan itself is one. To relax the
 * limit would give that plan up, so it is first moved on exactly. False if that cannot help. */
static bool move_on(nlp_solver *nlp) {
    qp_stage *stages = nlp->qp.problem.stages;
    const int count = short_stages();
    if (SHIFTED || !((NONLINEAR && !LINEARISED) || CURVED) || count == 0 ||
        ctl_meets_hard_constraints(&nlp->qp, nlp->settings.feasibility / 2)) {
        return false;
    }
    for (int k = 0; k < count; ++k) {
        memcpy(stages[k].z, stages[k + 1].z, NZ * sizeof(real));
    }
    if (count == HORIZON - 1) {
        memcpy(stages[count].z, stages[HORIZON].z, NX * sizeof(real));
        ctl_advance(nlp, count, stages[count].z, stages[HORIZON].z, false);
    }
    return true;
}

static solver_status converge(nlp_solver *nlp, const real *x, surprise state) {
    penalties penalty = {{0}, {0}};
    real previous = (real)INFINITY, *damping = &nlp->work.damping.all;
    solver_status status = nlp->work.linearisation;
    /* The bound is on the whole step, so a warm start leaves an iteration for a fresh one. */
    const bool warm = nlp->work.warm, may_fail = warm || nlp->work.guess != NO_GUESS;
    const int last = nlp->settings.iterations - (SAFEGUARDED ? may_fail + nlp->info.attempts : 0);
    bool moved = false;
    for (int iteration = 1;; ++iteration) {
        ++nlp->info.attempts;
        if (status == SOLVED) {
            status = solve_from(nlp, x);
        }
        const bool routine = warm && iteration == 1 && state == EXPECTED;
        if (status == INFEASIBLE && routine && iteration < last && has_budget(nlp) &&
            move_on(nlp)) {
            status = ctl_pose_qp(nlp);
            continue;
        }
        real length = 0;
        if (has_solution(status)) {
            ctl_recover_costates(&nlp->qp);
            const bool relaxed = status == INFEASIBLE, may_restart = has_budget(nlp);
            const verdict checked = ctl_check_step(nlp, relaxed);
            const bool accepted = checked & ACCEPTED;
            if (has_converged(nlp, accepted)) {
                /* A machine that rides a hard limit with its inputs saturated passes it by a hair
                 * now and then. */
                const bool forgiven =
                    SAFEGUARDED && warm && relaxed &&
                    ctl_meets_hard_constraints(&nlp->qp, nlp->settings.feasibility / 2);
                take_step(nlp, 1, relaxed);
                return forgiven ? SOLVED : status;
            }
            if (SAFEGUARDED && state == RELIEVED && !accepted && may_restart) {
                return DIVERGED;
            }
            bool in_noise;
            length = ctl_line_search(nlp, &penalty, relaxed, &in_noise);
            length = checked & TRUSTED ? 1 : length; /* which the merit may refuse (Maratos) */
            if (state != EXPECTED && iteration == 1 && length < (real)0.1 && may_restart) {
                return DIVERGED;
            }
            const real size = step_size(nlp, 1);
            if (in_noise && size >= previous && ctl_plan_starts_at(nlp, x) &&
                size < 100 * LIBM(sqrt)(EPSILON)) {
                return status; /* as near as this precision can come */
            }
            if (SAFEGUARDED && length == 0 && *damping > 0 && ctl_plan_is_feasible(nlp)) {
                ctl_measure_plan(nlp);
                return status; /* at a kink, most likely, from which nothing leads down */
            }
            previous = size;
            moved |= length > 0;
            /* A cost that is linear leaves the step to the constraints, so it is often far too
             * long. */
            const bool sliver = length < (INDEFINITE ? (real)0.2 : (real)0.1) && !in_noise;
            const real least = INDEFINITE ? at_least(length, (real)0.05) : (real)0.5;
            const real rolled = sliver ? ctl_try_roll_out(nlp, &penalty, relaxed, least) : 0;
            if (rolled > 0) {
                penalty = (penalties){{0}, {0}}; /* those were the linear model's */
                ctl_adopt_multipliers(nlp, relaxed ? 0 : rolled);
                take_step(nlp, 0, relaxed);
                length = rolled;
            } else {
                take_step(nlp, length, relaxed);
                damp_oscillations(&nlp->work.damping, &nlp->qp);
            }
        }
        if (warm && iteration >= PATIENCE && !ctl_plan_starts_at(nlp, x) && has_budget(nlp)) {
            return DIVERGED;
        }
        if (status == DIVERGED || iteration >= last || !has_budget(nlp) || *damping > MAX_DAMPING) {
            ctl_measure_plan(nlp);
            /* A plan that has come this far is worth more than none. */
            const bool usable = !has_solution(status) && moved && ctl_plan_starts_at(nlp, x);
            return status == SOLVED || usable ? MAX_ITERATIONS : status;
        }
        /* Levenberg-Marquardt: shorten the steps while the model is a poor guide. */
        if (length < (real)0.1) {
            *damping = at_least(4 * *damping, (real)0.1);
        } else if (length > (real)0.4) {
            *damping = *damping > (real)0.01 ? *damping / 4 : 0;
        }
        nlp->work.damped = true;
        status = ctl_pose_qp(nlp);
    }
}
#endif

/* Move the linearised plan to the measured state `x`, and towards the optimum. After a surprise it
 * gives up early, as a fresh plan is then the better start. */
solver_status ctl_improve_plan(nlp_solver *nlp, const real *x, surprise state) {
#if ITERATIONS > 1
    const bool was_corrected = nlp->work.corrected;
    const solver_status status = converge(nlp, x, state);
    if (nlp->work.damped || nlp->work.corrected != was_corrected) {
        nlp->work.damped = false;
        memset(&nlp->work.damping, 0, sizeof nlp->work.damping);
#if SECANT
        regularise(nlp);
#endif
    }
#else
    ++nlp->info.attempts;
    (void)state;
    solver_status status = nlp->work.linearisation;
    if (status == SOLVED && has_solution(status = solve_from(nlp, x))) {
        take_step(nlp, 1, status == INFEASIBLE);
    }
#endif
    return status;
}
