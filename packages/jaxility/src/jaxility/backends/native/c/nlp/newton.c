/* Newton's method on one substep's collocation equations, in every lane. See implicit.c.
 *
 * Each unknown is judged by its own size, so units do not matter. One whose steps turn back without
 * shrinking, as a speed does across dry friction, is bisected until the steps are good again. A
 * step that takes an algebraic variable far up a power or an exponential is taken back.
 * While the steps shrink fast, the last factors serve in place of new ones.
 */
#include "implicit.h"

#if IMPLICIT
#define TOLERANCE BY_PRECISION(1e-10, 1e-5)
#define TINY BY_PRECISION(1e-150, 1e-18)

INLINE vec origin(const substep *s, int unknown) {
    return unknown < NODES * MODEL_STATES ? s->start[unknown / NODES] : splat(0);
}

/* `yes` where `flag` is one, and `no` where it is zero. */
INLINE vec pick(vec flag, vec yes, vec no) {
    return WHERE(flag != 0, yes) + WHERE(flag == 0, no);
}

#define FLAG(test) WHERE(test, splat(1))

static void evaluate(model_work *model, const substep *s, bool derivatives) {
    newton_work *w = &model->newton;
    for (int node = 0; node < NODES; ++node) {
        vec *v = w->arguments[node], g[EQUATIONS];
        UNROLL_SMALL
        for (int i = 0; i < MODEL_STATES; ++i) {
            const vec *moves = &w->unknowns[NODES * i];
            v[i] = s->start[i] + moves[node];
            v[MODEL_STATES + i] = s->rate * combined(differentiation[node], moves, 1);
        }
        for (int i = MODEL_STATES; i < EQUATIONS; ++i) {
            v[MODEL_STATES + i] = w->unknowns[NODES * i + node];
        }
        if (derivatives) {
            ctl_model_jacobian(v, s->u, s->p, g, w->jacobians[node], model->scratch);
        } else {
            ctl_model_value(v, s->u, s->p, g, model->scratch);
        }
        UNROLL_SMALL
        for (int i = 0; i < EQUATIONS; ++i) {
            w->residuals[NODES * i + node] = g[i];
        }
    }
}

/* Returns zero, or NaN where a slope is not finite: an infinite one would give a step of zero. */
static vec factor(newton_work *w, const substep *s) {
    vec zero = {0};
    lu_clear(factors(w));
    for (int node = 0; node < NODES; ++node) {
        UNROLL_TINY
        for (int e = 0; e < JACOBIAN_ENTRIES; ++e) {
            const int row = NODES * jacobian_places[e][0] + node;
            const vec entry = w->jacobians[node][e];
            const int column = jacobian_places[e][1], own = unknown_of(column);
            for (int other = 0; is_rate(column) && other < NODES; ++other) {
                const vec slope = differentiation[node][other] * s->rate * entry;
                lu_add(factors(w), row, NODES * own + other, slope);
                zero += 0 * slope;
            }
            if (!is_rate(column) && column < ARGUMENTS) {
                lu_add(factors(w), row, NODES * own + node, entry);
                zero += 0 * entry;
            }
        }
    }
    lu_factor(factors(w));
    return zero;
}

/* Leave the step, and return its largest entry relative to its unknown: NaN if it is not finite. */
static vec find_step(newton_work *w, const substep *s) {
    vec size = {0}, zero = {0};
    UNROLL_SMALL
    for (int i = 0; i < UNKNOWNS; ++i) {
        w->step[i] = -w->residuals[i];
    }
    lu_solve(factors(w), w->step, 1);
    for (int i = 0; i < UNKNOWNS; ++i) {
        const vec step = vabs(w->step[i]);
        size = larger(step / (vabs(origin(s, i)) + vabs(w->unknowns[i]) + step + TINY), size);
        zero += 0 * step;
    }
    return size + zero;
}

/* One where every residual is lost in the rounding of its own terms. Those of an unknown that is
 * all but zero never shrink beside it. */
static vec is_rounding(const newton_work *w, const substep *s, real slack) {
    vec rounding = splat(1);
    for (int node = 0; node < NODES; ++node) {
        vec terms[EQUATIONS] = {0};
        UNROLL_TINY
        for (int e = 0; e < JACOBIAN_ENTRIES; ++e) {
            const int column = jacobian_places[e][1];
            vec size =
                vabs(column < ARGUMENTS ? w->arguments[node][column] : s->u[column - ARGUMENTS]);
            if (column < 2 * MODEL_STATES) {
                const vec state = vabs(s->start[unknown_of(column)]);
                size += is_rate(column) ? s->rate * state : state;
            }
            terms[jacobian_places[e][0]] += vabs(w->jacobians[node][e]) * size;
        }
        for (int i = 0; i < EQUATIONS; ++i) {
            const vec allowed = slack * terms[i] + 4 * ROUND_OFF * residual_summands[i];
            const vec residual = vabs(w->residuals[NODES * i + node]);
            rounding = WHERE((residual <= allowed) & (allowed < (real)INFINITY), rounding);
        }
    }
    return rounding;
}

/* How much of the last step to keep: all, unless it overshot or left the model's domain.
 *
 * `former` is the step that the residuals `before` it ask for on today's factors, so this is a
 * natural monotonicity test, for each algebraic unknown. A speed that crosses dry friction looks
 * the same, and is better bisected. The residual is taken to change as a power of the
 * distance, fitted to its value and slope here. */
static vec share_to_keep(newton_work *w, const vec *before, vec going, vec outside) {
    vec former[UNKNOWNS], share = splat(1), overflowed = {0};
    memcpy(former, before, sizeof former);
    lu_solve(factors(w), former, 1);
    for (int i = 0; i < UNKNOWNS; ++i) {
        const vec back = vabs(w->step[i]), ahead = vabs(former[i]), last = vabs(w->last[i]);
        const vec overshot = WHERE((w->step[i] * w->last[i] < 0) & (back > 2 * ahead) &
                                       (back + ahead < (real)0.75 * last),
                                   going);
        if (i >= NODES * MODEL_STATES && lane_sum(overshot) > 0) {
            vec ratio = larger(ahead / (back + ahead), splat((real)1e-30));
            const vec exponent = (back + ahead) / last;
            for (int lane = 0; lane < LANES; ++lane) {
                LANE(ratio, lane) = LIBM(pow)(LANE(ratio, lane), LANE(exponent, lane));
            }
            share = smaller(share, pick(overshot, ratio, share));
        }
        overflowed += FLAG(vabs(w->residuals[i]) == (real)INFINITY);
    }
    return pick(outside, 1 / pick(overflowed, splat(16), splat(2)), share);
}

/* Shorten the step in the `wary` lanes, and go back in those that keep a `share` below one. */
static void restrain(newton_work *w, const substep *s, vec wary, vec share) {
    const vec lost = FLAG(share < 1);
    wary *= 1 - lost;
    for (int i = 0; i < UNKNOWNS; ++i) {
        const vec step = w->step[i], last = w->last[i], value = origin(s, i) + w->unknowns[i];
        const vec turned = WHERE((step * last < 0) & (2 * vabs(step) > vabs(last)), wary);
        const vec radius = pick(turned, larger(vabs(last) / 2, vabs(step) / 64),
                                (1 + (1 - lost) / 2) * w->radius[i]);
        vec taken = smaller(radius, larger(-radius, step));
        /* What saturates nearly always does so about zero. */
        taken = pick(WHERE(value * (value + taken) < 0, turned), -value, taken);
        w->step[i] = pick(lost, share * last, pick(wary, taken, step));
        w->radius[i] = radius;
    }
}

/* Only in the `open` lanes. In those that are `lost`, the step takes the last one's place. */
INLINE void move(newton_work *w, vec open, vec lost) {
    for (int i = 0; i < UNKNOWNS; ++i) {
        const vec step = WHERE(open != 0, w->step[i]);
        w->unknowns[i] = w->unknowns[i] - WHERE(lost != 0, w->last[i]) + step;
        w->last[i] = step;
    }
}

/* Steps on the last factors, after one of this size. True if they come within `goal`. */
static bool coast(model_work *model, const substep *s, vec open, real before, real goal) {
    for (int n = 0; n < 8; ++n) {
        evaluate(model, s, false);
        const vec sizes = WHERE(open != 0, find_step(&model->newton, s));
        const real size = largest(sizes) + lane_sum(0 * sizes);
        if (!(size <= before / 16)) {
            return false;
        }
        move(&model->newton, open, splat(0));
        if (size * size <= goal * before) {
            return true;
        }
        before = size;
    }
    return false;
}

vec ctl_newton(model_work *model, const substep *s, int most, bool derivatives) {
    newton_work *w = &model->newton;
    vec open = s->active, failed = {0}, before[UNKNOWNS];
    for (int i = 0; i < UNKNOWNS; ++i) {
        w->radius[i] = splat((real)INFINITY);
        w->last[i] = before[i] = splat(0);
    }
    for (int count = 0; count < most && lane_sum(open) > 0; ++count) {
        evaluate(model, s, true);
        const vec zero = factor(w, s), size = zero + find_step(w, s);
        vec lost = WHERE(size != size, open);
        vec going = WHERE(size > TOLERANCE, open);
        if (lane_sum(going) > 0 && (count > 0 || most < MAX_NEWTON)) {
            const real late = (real)count / MAX_NEWTON;
            going *= 1 - is_rounding(w, s, 16 * EPSILON + TOLERANCE * late * late);
        }
        if (count == 0) { /* there is nowhere to go back to */
            failed = lost;
            memcpy(before, w->residuals, sizeof before);
        } else if (lane_sum(going + lost) > 0) {
            const vec share = share_to_keep(w, before, going, lost);
            restrain(w, s, count >= 2 ? going : splat(0), share);
            going += lost;
            lost = FLAG(share < 1);
            for (int i = 0; i < UNKNOWNS; ++i) {
                before[i] = pick(lost, before[i], w->residuals[i]);
            }
        }
        move(w, open * (1 - failed), lost);
        open = going;

        /* The sensitivities need factors at the solution itself, so they end with a whole step. */
        const real worst = largest(WHERE(going != 0, size));
        const real goal = derivatives ? TOLERANCE / 8 : ROUND_OFF;
        const bool near = worst > 0 && lane_sum(lost) == 0 && (count == 0 || worst < (real)0.01);
        if (near && (!derivatives || worst * worst > goal) && coast(model, s, open, worst, goal) &&
            !derivatives) {
            return failed;
        }
    }
    return failed + open;
}
#endif
