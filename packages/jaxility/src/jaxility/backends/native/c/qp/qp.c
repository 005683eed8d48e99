/* The QP, by the cheapest of three methods that can solve it.
 *
 * While only inputs meet their bounds, a primal-dual active set (after Hintermueller, Ito and
 * Kunisch, 2002) revises them all at once. It usually ends in one pass, but it may cycle and knows
 * no constraint. The dual method knows them all, but adds them one at a time and has room for only
 * so many. The interior point covers the rest, and alone can tell that a problem is infeasible.
 * The first two start from the last solution, which also says which method to start with.
 */
#include "qp.h"

#include <stddef.h>

/* The last stage whose factors are not those of the problem, with the inputs that are now fixed. */
static int last_outdated(const qp_work *work) {
    int k = HORIZON - 1;
    while (work->factors == OF_PROBLEM && k >= 0 &&
           !memcmp(work->fixed[k], work->factored[k], NU)) {
        --k;
    }
    return k;
}

static bool factor_from(qp_solver *qp, int last_reduced, int last_factored) {
    qp_work *work = &qp->work;
    const bool convex =
        ctl_riccati_backward(qp, qp->problem.cost, WHOLE_STEP, last_reduced, last_factored);
    work->factors = convex ? OF_PROBLEM : NO_FACTORS;
    work->reduced = convex;
    memcpy(work->factored, work->fixed, sizeof work->fixed);
    return convex;
}

INLINE int count_fixed(const qp_work *work) {
    int count = 0;
    for (int k = 0; k < HORIZON; ++k) {
        for (int input = 0; input < NU; ++input) {
            count += work->fixed[k][input] != 0;
        }
    }
    return count;
}

/* Factor the problem as it stands, with whichever inputs are fixed. */
bool ctl_factor_problem(qp_solver *qp) {
    const int last = last_outdated(&qp->work);
    const bool convex = factor_from(qp, qp->work.reduced ? last : HORIZON - 1, last);
    if (convex && !qp->problem.keeps_units) {
        ctl_measure_units(qp);
    }
    return convex;
}

/* Folds that cannot be factored leave it to the interior point to say whether the problem can. */
static bool start_dual(qp_solver *qp) {
    const bool started = ctl_start_dual(qp), folded = qp->work.factors == WITH_FOLDS;
    qp->work.start = started || !folded ? DUAL_ACTIVE_SET : INTERIOR_POINT;
    return started || folded;
}

/* As ctl_factor_qp, where [A B], H and the diagonal are as they last were. */
bool ctl_reuse_factors(qp_solver *qp) {
    qp->work.reduced = false;
    return qp->work.start == DUAL_ACTIVE_SET
               ? start_dual(qp)
               : qp->work.start == INTERIOR_POINT || ctl_factor_problem(qp);
}

/* False if the problem is not convex. */
bool ctl_factor_qp(qp_solver *qp) {
    qp->work.factors = NO_FACTORS;
    return ctl_reuse_factors(qp);
}

/* The same for a problem that may well not be. It must be convex with every input free, as any may
 * come free, and no input's pivot may be below its entry of `least_pivots`. */
bool ctl_factor_if_convex(qp_solver *qp, const real *least_pivots) {
    qp_work *work = &qp->work;
    signed char fixed[HORIZON][NU];
    memcpy(fixed, work->fixed, sizeof fixed);
    memset(work->fixed, 0, sizeof fixed);
    work->factors = NO_FACTORS;
    bool convex = ctl_factor_problem(qp);
    for (int k = 0; k < HORIZON; ++k) {
        for (int input = 0; input < NU; ++input) {
            convex &= work->inverse[k][input] * least_pivots[input] <= 1;
        }
    }
    if (work->start == INPUT_ACTIVE_SET) {
        memcpy(work->fixed, fixed, sizeof fixed);
        return convex && ctl_factor_problem(qp);
    }
    return convex && (work->start == INTERIOR_POINT || start_dual(qp));
}

/* The problem's cost, as a function of a further step from the solution. */
void ctl_cost_from_solution(const qp_solver *qp, qp_cost *cost) {
    for (int k = 0; k <= HORIZON; ++k) {
        const qp_cost *own = &qp->problem.cost[k];
        const real *step = qp->solution.step[k];
        real curved[NZ];
        times_hessian(&qp->problem, k, step, curved);
        UNROLL_SMALL
        for (int j = 0; j < SLOTS; j += LANES) {
            const vec diagonal = load(&own->diagonal[j]);
            const vec slope = load(&own->gradient[j]) + diagonal * load(&step[j]);
            store(&cost[k].gradient[j], j < NZ ? slope + load(&curved[j]) : slope);
            store(&cost[k].diagonal[j], diagonal);
        }
    }
}

void ctl_clear_multipliers(qp_solver *qp, qp_method method) {
    for (int k = 0; k <= HORIZON; ++k) {
        block_zero(qp->solution.multipliers[k], SLOTS);
    }
    qp->solution.method = method;
}

/* Tell the next solve of a bound that is active in this one. */
void ctl_note_active(qp_work *work, int k, const qp_bound *b) {
    if (is_on_input(b)) {
        work->fixed[k][b->slot - U0] = b->sign > 0 ? -1 : 1;
    } else {
        work->start = DUAL_ACTIVE_SET;
    }
}

static bool meets_constraints(const qp_solver *qp) {
    FOR_EACH_CONSTRAINT(&qp->problem, k, b) {
        if (!(margin(qp, k, b) >= 0)) {
            return false;
        }
    }
    return true;
}

/* Whether the dual method is the quicker for the inputs that are at their bounds. A pass must
 * factor the stages up to its last change again, which costs about as much as NX bounds' rows. */
bool ctl_favours_dual(const qp_solver *qp) {
    const int fixed = NX > 6 ? count_fixed(&qp->work) : 0;
    return fixed > 0 && fixed <= FEW_ACTIVE && qp->settings.dual_iterations > 0;
}

static bool solve_for_inputs(qp_solver *qp) {
    qp_work *work = &qp->work;
    int passes = work->unfinished;
    work->unfinished = work->passed_stages = 0;
    if (qp->solution.method != INPUT_ACTIVE_SET) {
        ctl_clear_multipliers(qp, INPUT_ACTIVE_SET);
    }
    while (passes++ < qp->settings.input_iterations) {
        ++qp->solution.iterations;
        const int last = ctl_riccati_forward(qp, qp->solution.step, REVISED_SET);
        if (last < 0) {
            if (qp->problem.first_on_input == 0 || meets_constraints(qp)) {
                return true;
            }
            break;
        }
        if (is_spent(qp)) {
            work->unfinished = passes;
            return false;
        }
        if (ctl_favours_dual(qp) || !factor_from(qp, last, last)) {
            break;
        }
    }
    work->start = DUAL_ACTIVE_SET;
    memset(work->patterns, 0, sizeof work->patterns);
    for (int k = 0; k <= HORIZON; ++k) {
        block_zero(work->duals[k], SLOTS);
        for (int input = 0; k < HORIZON && input < NU; ++input) {
            const real y = qp->solution.multipliers[k][U0 + input];
            work->duals[k][U0 + input] = y * work->fixed[k][input] > 0 && isfinite(y) ? y : 0;
        }
    }
    return false;
}

static bool solve_by_active_sets(qp_solver *qp) {
    bool rolled_out = false;
    if (qp->work.start == INPUT_ACTIVE_SET) {
        if (solve_for_inputs(qp)) {
            return true;
        }
        if (is_spent(qp)) {
            return false;
        }
        memset(qp->work.fixed, 0, sizeof qp->work.fixed);
        rolled_out = qp->solution.iterations == 1 && last_outdated(&qp->work) == NO_STAGE;
        if (!start_dual(qp)) {
            return false;
        }
    }
    return qp->work.start == DUAL_ACTIVE_SET && ctl_solve_dual(qp, rolled_out);
}

static solver_status solve_from_either_start(qp_solver *qp, bool relaxed) {
    const solver_status status = ctl_solve_interior(qp, relaxed, false);
    return has_solution(status) || is_spent(qp) ? status : ctl_solve_interior(qp, relaxed, true);
}

static solver_status solve_by_interior_point(qp_solver *qp) {
    bool hard = false;
    FOR_BOUNDS(&qp->problem, 0, qp->problem.first_on_input, b) {
        hard |= is_hard(b);
    }
    qp->work.start = INTERIOR_POINT;
    const solver_status status = solve_from_either_start(qp, false);
    if (status == SOLVED || !hard ||
        (status == MAX_ITERATIONS && ctl_meets_hard_constraints(qp, 2 * QP_TOLERANCE))) {
        return status;
    }
    if (is_spent(qp)) {
        return has_solution(status) ? MAX_ITERATIONS : status;
    }
    /* Bounds that are only just out of reach can exhaust the iterations before there is a proof. */
    const solver_status relaxed = solve_from_either_start(qp, true);
    qp->work.start = INTERIOR_POINT;
    if (!has_solution(relaxed)) {
        return relaxed;
    }
    const bool met = status != INFEASIBLE && ctl_meets_hard_constraints(qp, 2 * QP_TOLERANCE);
    return met ? relaxed : INFEASIBLE;
}

/* Solve with the first state at x0, and measure the scales of the solution. */
solver_status ctl_solve_qp(qp_solver *qp, const real *x0) {
    for (int i = 0; i < NX; ++i) {
        qp->solution.step[0][i] = x0[i] - qp->problem.stages[0].z[i];
    }
    qp->solution.iterations = 0;
    qp->solution.has_costates = false;
    solver_status status = SOLVED;
    if (!solve_by_active_sets(qp)) {
        status = is_spent(qp) ? MAX_ITERATIONS : solve_by_interior_point(qp);
        if (is_spent(qp) && has_solution(status)) {
            ctl_clip_inputs(qp);
        }
    }
    qp->work.cut_short = status == MAX_ITERATIONS && is_spent(qp);
    return has_solution(status) && !ctl_measure_sizes(qp) ? DIVERGED : status;
}

/* The costates are slopes of the cost to go, and few callers need them all. Call this, and
 * then ctl_costate until the next factorisation. Only the dual method leaves anything to do. */
void ctl_recover_costates(qp_solver *qp) {
    qp_work *work = &qp->work;
    if (qp->solution.method != DUAL_ACTIVE_SET || qp->solution.has_costates) {
        return;
    }
    qp->solution.has_costates = true;
    qp_cost *lagrangian = work->of.lagrangian;
    ctl_cost_from_solution(qp, lagrangian);
    for (int k = 0; k <= HORIZON; ++k) {
        axpy(lagrangian[k].gradient, 1, qp->solution.multipliers[k], SLOTS);
    }
    signed char fixed[HORIZON][NU];
    memcpy(fixed, work->fixed, sizeof fixed);
    memset(work->fixed, 0, sizeof fixed); /* as they were when factored */
    ctl_riccati_backward(qp, lagrangian, NEWTON_STEP, HORIZON - 1, NO_STAGE);
    memcpy(work->fixed, fixed, sizeof fixed);
}

/* The U0 multipliers of the dynamics that lead to stage k. */
void ctl_costate(const qp_solver *qp, int k, real *costate) {
    const riccati_stage *here = &qp->work.riccati[k];
    const bool newton = qp->solution.method == INTERIOR_POINT;
    const real *step = newton ? qp->work.of.interior.step[k] : qp->solution.step[k];
    vec sum[XV];
    memcpy(sum, here->reduced, sizeof sum);
    if (qp->solution.method != DUAL_ACTIVE_SET) { /* whose were reduced at the solution itself */
        block_gemv(sum, (const real *)here->P, U0, NX, XV, step);
    }
    memcpy(costate, sum, sizeof sum);
}

/* What an INFEASIBLE solve charged for violating a hard constraint by this much. */
real ctl_relaxed_cost(const qp_solver *qp, const qp_bound *b, real by) {
    return by * by / (2 * BARRIER(qp, b)->softness);
}

/* So many leading stages each move on to the next, and the active bounds with them. */
void ctl_shift_qp(qp_solver *qp, int stages) {
    const size_t count = qp->work.cut_short ? 0 : (size_t)stages; /* or it might never finish */
    memmove(qp->work.fixed, qp->work.fixed + 1, count * sizeof qp->work.fixed[0]);
    qp->work.passed_stages = (int)count;
    if (BY_STAGE && qp->problem.partly_open) {
        ctl_free_open_sides(qp);
    }
}

/* Wipe the linearisation and all that came of it. Whatever overflowed could otherwise live on where
 * the solver expects the zeros of padding or sparsity. */
void ctl_forget_qp(qp_solver *qp) {
    const size_t stages = offsetof(qp_problem, stages), work = offsetof(qp_solver, work);
    memset((char *)&qp->problem + stages, 0, offsetof(qp_problem, bounds) - stages);
    memset((char *)qp + work, 0, sizeof *qp - work);
}
