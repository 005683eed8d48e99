/* Mehrotra's predictor-corrector method (1992), on the Riccati recursion.
 *
 * Each bound has a slack and a dual:  margin(dz) + softness * dual + v = slack >= 0,  dual >= 0.
 * A hard bound has neither softness nor v. A quadratic penalty is a softness of 1 / l2, which is
 * also how hard bounds are relaxed. With an L1 penalty, v >= 0 is the slack of an outer pair, whose
 * dual is l1 + l2 v - dual >= 0. `regularisation` is more softness in the Newton matrix alone, so
 * that rounding cannot swamp H.
 */
#include "qp.h"

/* Enough when rounding has stopped further progress. */
#define LOOSE_TOLERANCE BY_PRECISION(1e-5, 3e-3)
/* The regularisation also holds back the multipliers of bounds that the inputs barely move, and so
 * makes a solution that is still far off look near. A stall counts once it has fallen so often. */
#define EASINGS 3

/* Each bound `b` with its barrier `c`, and that barrier's lanes `t` from stage k. */
#define FOR_EACH_BARRIER(qp, b, c, t, k)                                                           \
    FOR_BOUNDS(&(qp)->problem, 0, (qp)->problem.all_bounds, b)                                     \
    for (barrier *c = BARRIER(qp, b); c; c = NULL)                                                 \
        for (int k = b->first, stop = k + b->stages; k < stop; k += LANES)                         \
            for (barrier_lanes *t = &c->at[(k - b->first) / LANES]; t; t = NULL)

#define FOR_EACH_LANE(b, k, lane)                                                                  \
    UNROLL                                                                                         \
    for (int lane = 0; lane < LANES; ++lane)                                                       \
        if (k + lane < b->first + b->stages)

/* `value`, in the lanes from stage k on where the bound applies. */
INLINE vec where_bound(const qp_bound *b, int k, vec value) {
    return WHERE(lane_numbers() < (real)(b->first + b->stages - k), value);
}

/* What the Newton step adds to the margin. */
INLINE vec margin_change(const qp_solver *qp, const qp_bound *b, int k) {
    vec step = {0};
    FOR_EACH_LANE(b, k, lane) {
        LANE(step, lane) = qp->work.of.interior.step[k + lane][b->slot];
    }
    return b->sign * step;
}

INLINE vec residual(const barrier *c, const barrier_lanes *t) {
    return t->margin - t->inner.slack + c->softness * t->inner.dual + t->outer.slack;
}

INLINE vec outer_scale(const qp_bound *b, const barrier_lanes *t) {
    return 1 / (b->l2 * t->outer.slack + t->outer.dual);
}

INLINE vec product_after(const complementary *pair, real length) {
    return (pair->slack + length * pair->slack_step) * (pair->dual + length * pair->dual_step);
}

/* The inverse of the longest step that keeps a pair positive. */
INLINE vec blocking(const complementary *pair) {
    return larger(-pair->slack_step / pair->slack, -pair->dual_step / pair->dual);
}

/* Set the steps to what they would be if z stood still, aiming the two products at these values. */
INLINE void aim(const qp_bound *b, const barrier *c, barrier_lanes *t, vec inner, vec outer) {
    if (has_l1(b)) {
        const vec dual = b->l1 + b->l2 * t->outer.slack - t->inner.dual;
        t->outer.slack_step = (outer - t->outer.slack * dual) * outer_scale(b, t);
        t->outer.dual_step = outer; /* until finish_step */
    }
    const vec slack = t->inner.slack + residual(c, t) + t->outer.slack_step;
    t->inner.dual_step = (inner - t->inner.dual * slack) * t->scale;
}

/* Factor the Newton matrix, for the affine step that aims straight at the solution. */
static bool factor_predictor(qp_solver *qp) {
    qp_cost *cost = qp->work.of.interior.cost;
    ctl_cost_from_solution(qp, cost);
    qp->work.factors = NO_FACTORS;
    FOR_EACH_BARRIER(qp, b, c, t, k) {
        const vec softness = has_l1(b) ? t->outer.slack * outer_scale(b, t) : splat(c->softness);
        t->scale = 1 / (t->inner.slack + (softness + c->regularisation) * t->inner.dual);
        aim(b, c, t, splat(0), splat(0));
        const vec curvature = t->inner.dual * t->scale;
        const vec slope = b->sign * (t->inner.dual + t->inner.dual_step);
        FOR_EACH_LANE(b, k, lane) {
            cost[k + lane].diagonal[b->slot] += LANE(curvature, lane);
            cost[k + lane].gradient[b->slot] -= LANE(slope, lane);
        }
    }
    return ctl_riccati_backward(qp, cost, NEWTON_STEP, HORIZON - 1, HORIZON - 1);
}

/* Complete the Newton step, and find how far it can go, up to twice its length. */
static real finish_step(qp_solver *qp) {
    ctl_riccati_forward(qp, qp->work.of.interior.step, NEWTON_STEP);
    vec worst = splat((real)0.5);
    FOR_EACH_BARRIER(qp, b, c, t, k) {
        complementary *in = &t->inner, *out = &t->outer;
        const vec move = margin_change(qp, b, k);
        in->dual_step = where_bound(b, k, in->dual_step - in->dual * move * t->scale);
        if (has_l1(b)) {
            const vec more = out->slack * outer_scale(b, t) * in->dual_step;
            out->slack_step = where_bound(b, k, out->slack_step + more);
            const vec dual = (out->dual_step - out->dual * out->slack_step) / out->slack;
            out->dual_step = where_bound(b, k, dual - out->dual);
            worst = larger(worst, blocking(out));
        }
        const vec softened = out->slack_step + (c->softness + c->regularisation) * in->dual_step;
        in->slack_step = where_bound(b, k, move + residual(c, t) + softened);
        worst = larger(worst, blocking(in));
    }
    return 1 / largest(worst);
}

/* Aim instead at the central path, as far along it as the predictor could reach. */
static void aim_corrector(qp_solver *qp, int pairs, real room) {
    const real length = at_most(room, 1);
    qp_cost *cost = qp->work.of.interior.cost;
    vec now = {0}, then = {0};
    FOR_EACH_BARRIER(qp, b, c, t, k) {
        now += where_bound(b, k, t->inner.slack * t->inner.dual + t->outer.slack * t->outer.dual);
        then +=
            where_bound(b, k, product_after(&t->inner, length) + product_after(&t->outer, length));
    }
    const real ratio = lane_sum(then) / lane_sum(now);
    const vec target = splat(ratio * ratio * lane_sum(then) / (real)pairs);
    FOR_EACH_BARRIER(qp, b, c, t, k) {
        const complementary *in = &t->inner, *out = &t->outer;
        /* A slack lost in the rounding of its variable would block every later step. */
        const vec least = in->dual * at_most(2 * EPSILON * c->span, c->width / 4);
        const vec inner = larger(target, least) - length * in->slack_step * in->dual_step;
        vec outer = {0}, change = inner;
        if (has_l1(b)) {
            outer = larger(target, 8 * EPSILON * out->slack * in->dual) -
                    length * out->slack_step * out->dual_step;
            change -= in->dual * outer * outer_scale(b, t);
        }
        aim(b, c, t, inner, outer);
        const vec slope = b->sign * change * t->scale;
        FOR_EACH_LANE(b, k, lane) {
            cost[k + lane].gradient[b->slot] -= LANE(slope, lane);
        }
    }
    ctl_riccati_backward(qp, cost, NEWTON_STEP, HORIZON - 1, NO_STAGE);
}

static void advance(qp_solver *qp, real length) {
    for (int k = 0; k <= HORIZON; ++k) {
        axpy(qp->solution.step[k], length, qp->work.of.interior.step[k], SLOTS);
    }
    FOR_EACH_BARRIER(qp, b, c, t, k) {
        t->margin += length * margin_change(qp, b, k);
        t->inner.slack += length * t->inner.slack_step;
        t->inner.dual += length * t->inner.dual_step;
        t->outer.slack += length * t->outer.slack_step;
        t->outer.dual += length * t->outer.dual_step;
    }
}

/* How far the solution is, relative to each variable's scale. The predictor's step measures that,
 * provided that it can be taken nearly whole. `late` on, the inputs alone decide: a state near zero
 * may carry the rounding of a large one. */
static real distance(qp_solver *qp, real room, bool late) {
    const qp_scales *s = &qp->scales;
    real worst = room > (real)0.4 ? 0 : 1, steps[NZ];
    ctl_measure_sizes(qp);
    for (int j = 0; j < NZ; j += LANES) {
        vec most = {0};
        for (int k = 0; k < HORIZON + (j < U0); ++k) {
            most = larger(most, vabs(load(&qp->work.of.interior.step[k][j])));
        }
        store(&steps[j], most);
    }
    for (int j = late ? U0 : 0; j < NZ; ++j) {
        const real part = steps[j] == 0 ? 0 : steps[j] / (s->scale[j] + s->noise[j] / QP_TOLERANCE);
        worst = isnan(part) ? part : at_least(worst, part);
    }
    if (!(worst < LOOSE_TOLERANCE)) {
        return worst;
    }
    FOR_EACH_BARRIER(qp, b, c, t, k) {
        const vec left = vabs(residual(c, t));
        const vec scale = t->inner.slack + c->span * (EPSILON / QP_TOLERANCE);
        FOR_EACH_LANE(b, k, lane) {
            if (LANE(left, lane) > worst * LANE(scale, lane)) {
                const real own = ctl_allowance(qp, k + lane, b, QP_TOLERANCE) / QP_TOLERANCE;
                worst = at_least(worst, LANE(left, lane) / (LANE(scale, lane) + own));
            }
        }
    }
    return worst;
}

static void scale_regularisation(qp_solver *qp, real factor) {
    for (int i = 0; i < qp->problem.first_on_input; ++i) {
        qp->work.of.interior.barriers[i].regularisation *= factor;
    }
}

solver_status ctl_solve_interior(qp_solver *qp, bool relaxed, bool within_bounds) {
    const int most = qp->settings.interior_iterations * (within_bounds ? 2 : 1);
    const int constraints = qp->problem.first_on_input;
    const int pairs = ctl_start_barriers(qp, relaxed, within_bounds);
    if (pairs < 0) {
        return NOT_CONVEX;
    }
    if (pairs == 0) { /* the optimum without bounds keeps them all */
        ctl_clear_multipliers(qp, qp->work.start = INPUT_ACTIVE_SET);
        return SOLVED;
    }
    const real first_level = qp->scales.level;
    real error = 1;
    bool factored = true;
    int easings = constraints > 0 ? EASINGS : 0;
    for (int iteration = 1; iteration <= most && !is_spent(qp); ++iteration) {
        ++qp->solution.iterations;
        if (!(factored = factor_predictor(qp))) {
            /* The start factored, so it is the barriers that have swamped H. */
            scale_regularisation(qp, 30);
            easings = 0;
            continue;
        }
        const real room = finish_step(qp), previous = error;
        error = distance(qp, room, iteration > most / 2);
        /* The step is about to be taken, and leaves only the part that there is no room for. */
        const real left = error * clip(2 * (1 - room), (real)0.05, 1);
        if (left < QP_TOLERANCE || (error < LOOSE_TOLERANCE && error >= previous && !easings)) {
            advance(qp, at_most(room, 1));
            break;
        }
        if (!relaxed && (room < (real)0.3 || iteration > 20) && constraints > 0 &&
            ctl_proves_infeasible(qp)) {
            return INFEASIBLE;
        }
        if (iteration == most || isnan(error)) {
            break;
        }
        aim_corrector(qp, pairs, room);
        const real length = at_most((real)0.995 * finish_step(qp), 1);
        if (!are_finite(qp->work.of.interior.step[HORIZON], NX) || isnan(length)) {
            break;
        }
        advance(qp, length);
        if (easings && room > (real)0.5 && error < 10 * LOOSE_TOLERANCE && error > previous / 2) {
            scale_regularisation(qp, (real)0.25);
            --easings;
        }
    }
    ctl_read_multipliers(qp);
    if (!(error < LOOSE_TOLERANCE) && is_spent(qp) && factored) {
        ctl_guess_working_set(qp);
        return MAX_ITERATIONS;
    }
    if (!(error < LOOSE_TOLERANCE)) {
        /* From a start within the inputs' bounds, every iterate keeps them. */
        const bool usable = within_bounds && ctl_measure_sizes(qp);
        return usable ? MAX_ITERATIONS : factored ? UNSOLVED : NOT_CONVEX;
    }
    ctl_guess_working_set(qp);
    /* A solution that grows by more than this has drowned its start in rounding. */
    return within_bounds && qp->scales.level * EPSILON > first_level ? MAX_ITERATIONS : SOLVED;
}
