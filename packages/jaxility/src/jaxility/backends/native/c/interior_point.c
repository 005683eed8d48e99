/* Mehrotra's predictor-corrector method for the QP, on the Riccati recursion.
 *
 * Each bound has a slack and a dual:  margin(dz) + give * dual + excess = slack >= 0,  dual >= 0.
 * A hard bound has neither give nor excess. A quadratic penalty is a give of 1 / l2, which is also
 * how hard bounds are relaxed. An L1 penalty has excess >= 0 and l1 + l2 excess - dual = spare >=
 * 0. `guard` is more give in the Newton matrix alone, so that rounding cannot swamp H.
 */
#include "solver.h"

#define MAX_ITERATIONS 50
#define TOLERANCE BY_PRECISION(1e-8, 1e-4)
/* Enough when rounding has stopped further progress. */
#define LOOSE_TOLERANCE BY_PRECISION(1e-5, 3e-3)

INLINE bool has_excess(const bound *b) {
    return b->l1 > 0 && !is_hard(b);
}

INLINE real value(const solver *s, int k, int j) {
    return s->stages[k].z[j] + s->qp[k].step[j];
}

INLINE real margin(const solver *s, int k, const bound *b) {
    return b->sign * ((s->stages[k].z[b->slot] - b->limit) + s->qp[k].step[b->slot]);
}

INLINE real residual(const solver *s, int k, const bound *b, const barrier *t) {
    return margin(s, k, b) - t->slack + b->give * t->dual + t->excess;
}

INLINE real excess_scale(const bound *b, const barrier *t) {
    return 1 / (b->l2 * t->excess + t->spare);
}

/* Roughly, the second derivative of the optimal cost by a variable. A state that costs nothing
 * still takes an input to move it. */
static real own_resistance(const solver *s, int k, int j) {
    const stage *here = &s->stages[k];
    if (j >= U0) {
        return k < HORIZON ? 1 / here->inverse[j - U0] : (real)INFINITY;
    }
    return here->P[j][j] > 0 ? here->P[j][j] : s->stiffness * (real)1e-6;
}

/* The same for any slot. It gives each bound a scale in its own units. */
static real resistance(const solver *s, int k, int j) {
    if (NH == 0 || j < NZ) {
        return own_resistance(s, k, j);
    }
    real yield = 0;
    for (int e = row_start[j - NZ]; e < row_start[j - NZ + 1]; ++e) {
        yield += s->stages[k].C[e] * s->stages[k].C[e] / own_resistance(s, k, row_slot[e]);
    }
    return yield > 0 ? 1 / yield : s->stiffness;
}

/* Start from the optimum without bounds, with duals of the size that its violations call for.
 * Returns how many pairs of a slack and a dual there are, or -1 if the factorisation fails. */
static int start(solver *s, bool relaxed) {
    memset(s->active, 0, sizeof s->active);
    ctl_reset_curvature(s);
    if (!ctl_riccati_factor(s, s->qp, HORIZON - 1)) {
        return -1;
    }
    ctl_riccati_forward(s, s->qp, false);
    for (int i = 0; i < s->all_bounds; ++i) {
        bound *b = &s->bounds[i];
        b->guard = b->span = 0;
        b->give = b->l1 == 0 ? 1 / b->l2 : 0;
    }
    FOR_EACH_BOUND(s, k, i) {
        bound *b = &s->bounds[i];
        s->barriers[k][i] = (barrier){.dual = resistance(s, k, b->slot)};
        b->guard += 1 / s->barriers[k][i].dual;
        const real span =
            absolute(s->stages[k].z[b->slot] - b->limit) + absolute(s->qp[k].step[b->slot]);
        b->span = at_least(b->span, span);
    }
    for (int i = 0; i < s->all_bounds; ++i) {
        bound *b = &s->bounds[i];
        b->guard *= i < s->first_on_input ? BY_PRECISION(1e-13, 3e-7) / HORIZON : 0;
        if (relaxed && is_hard(b) && i < s->first_on_input) {
            b->give = b->guard * BY_PRECISION(1e9, 1e3);
        }
    }

    int pairs = 0;
    real product = s->stiffness * TOLERANCE * TOLERANCE, soft_product = 0;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        const real v = at_least(-margin(s, k, b), 0), own = s->barriers[k][i].dual;
        const real price = has_excess(b) ? b->l1 + b->l2 * v : b->give > 0 ? v / b->give : 0;
        product = at_least(product, own * v * v);
        soft_product = at_least(soft_product, price * v);
        pairs += 1 + has_excess(b);
    }
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        barrier *t = &s->barriers[k][i];
        const real room = margin(s, k, b), total = at_least(product, soft_product);
        const real most = at_least(LIBM(sqrt)(product / t->dual), b->span);
        t->slack = at_least(room, at_most(LIBM(sqrt)(total / t->dual), most));
        t->dual = total / t->slack;
        if (has_excess(b)) {
            t->dual = at_most(t->dual, (b->l1 + b->l2 * t->slack) / 2);
            t->slack = total / t->dual;
            /* The root of  excess * (l1 + l2 excess - dual) = total. */
            const real rest = b->l1 - t->dual, root = LIBM(sqrt)(rest * rest + 4 * b->l2 * total);
            t->excess = rest > 0 ? 2 * total / (rest + root) : (root - rest) / (2 * b->l2);
            t->spare = total / t->excess;
        }
    }
    return pairs;
}

/* Set the steps to what they would be if z stood still, aiming the two products at these values. */
INLINE void aim(const solver *s, int k, const bound *b, barrier *t, real product, real other) {
    if (has_excess(b)) {
        const real spare = b->l1 + b->l2 * t->excess - t->dual;
        t->excess_step = (other - t->excess * spare) * excess_scale(b, t);
        t->spare_step = other;
    }
    const real standing = t->slack + residual(s, k, b, t) + t->excess_step;
    t->dual_step = (product - t->dual * standing) * t->scale;
}

/* Factor the Newton matrix, for a step that aims straight at the solution. The system has no gaps,
 * as the start has none. */
static bool factor_predictor(solver *s) {
    ctl_reset_curvature(s);
    for (int k = 0; k <= HORIZON; ++k) {
        const terms *qp = &s->qp[k];
        real *gradient = s->newton[k].gradient;
        times_hessian(s, k, qp->step, gradient);
        for (int j = 0; j < NZ; j += LANES) {
            const vec damped = load(&s->stages[k].curvature[j]) * load(&qp->step[j]);
            store(&gradient[j], load(&gradient[j]) + load(&qp->gradient[j]) + damped);
        }
        memset(&gradient[NZ], 0, (SLOTS - NZ) * sizeof(real));
    }
    s->curved = true;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        barrier *t = &s->barriers[k][i];
        const real give = has_excess(b) ? t->excess * excess_scale(b, t) : b->give;
        t->scale = 1 / (t->slack + (give + b->guard) * t->dual);
        aim(s, k, b, t, 0, 0);
        s->stages[k].curvature[b->slot] += t->dual * t->scale;
        s->newton[k].gradient[b->slot] -= b->sign * (t->dual + t->dual_step);
    }
    return ctl_riccati_factor(s, s->newton, HORIZON - 1);
}

/* Shorten `room` to where this positive number would reach zero. */
INLINE real before_zero(real room, real number, real step) {
    return number + room * step < 0 ? -number / step : room;
}

/* Complete the Newton step, and find how far it can go, up to twice its length. */
static real finish_step(solver *s) {
    ctl_riccati_forward(s, s->newton, false);
    real room = 2;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        barrier *t = &s->barriers[k][i];
        const real move = b->sign * s->newton[k].step[b->slot];
        t->dual_step -= t->dual * move * t->scale;
        if (has_excess(b)) {
            t->excess_step += t->excess * excess_scale(b, t) * t->dual_step;
            t->spare_step = (t->spare_step - t->spare * t->excess_step) / t->excess - t->spare;
            room = before_zero(room, t->excess, t->excess_step);
            room = before_zero(room, t->spare, t->spare_step);
        }
        t->slack_step =
            move + residual(s, k, b, t) + t->excess_step + (b->give + b->guard) * t->dual_step;
        room = before_zero(room, t->slack, t->slack_step);
        room = before_zero(room, t->dual, t->dual_step);
    }
    return room;
}

/* Aim instead at the central path, as far along it as the predictor could reach. */
static void aim_corrector(solver *s, int pairs, real room) {
    const real length = at_most(room, 1);
    real now = 0, then = 0;
    FOR_EACH_BOUND(s, k, i) {
        const barrier *t = &s->barriers[k][i];
        now += t->slack * t->dual + t->excess * t->spare;
        then += (t->slack + length * t->slack_step) * (t->dual + length * t->dual_step) +
                (t->excess + length * t->excess_step) * (t->spare + length * t->spare_step);
    }
    const real ratio = then / now, target = ratio * ratio * then / (real)pairs;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        barrier *t = &s->barriers[k][i];
        /* A slack lost in the rounding of its variable would block every later step. */
        const real width = s->upper[b->slot] - s->lower[b->slot];
        const real least = t->dual * at_most(2 * EPSILON * b->span, width / 4);
        const real product = at_least(target, least) - length * t->slack_step * t->dual_step;
        real other = 0, change = product;
        if (has_excess(b)) {
            other = at_least(target, 8 * EPSILON * t->excess * t->dual) -
                    length * t->excess_step * t->spare_step;
            change -= t->dual * other * excess_scale(b, t);
        }
        aim(s, k, b, t, product, other);
        s->newton[k].gradient[b->slot] -= b->sign * change * t->scale;
    }
    ctl_riccati_backward(s, s->newton);
}

static void advance(solver *s, real length) {
    for (int k = 0; k <= HORIZON; ++k) {
        real *step = s->qp[k].step;
        for (int j = 0; j < SLOTS; j += LANES) {
            store(&step[j], load(&step[j]) + length * load(&s->newton[k].step[j]));
        }
    }
    FOR_EACH_BOUND(s, k, i) {
        barrier *t = &s->barriers[k][i];
        t->slack += length * t->slack_step;
        t->dual += length * t->dual_step;
        t->excess += length * t->excess_step;
        t->spare += length * t->spare_step;
    }
}

/* How far the solution is, relative to each variable's largest value. The predictor's step measures
 * that, provided that it can be taken nearly whole. `late` on, the inputs alone decide: a state
 * near zero may carry the rounding of a large one. */
static real distance(const solver *s, real room, bool late) {
    real worst = room > (real)0.4 ? 0 : 1, sizes[SLOTS] = {0}, steps[NZ] = {0};
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < SLOTS; ++j) {
            sizes[j] = at_least(absolute(value(s, k, j)), sizes[j]);
        }
        for (int j = 0; j < NZ; ++j) {
            steps[j] = at_least(absolute(s->newton[k].step[j]), steps[j]);
        }
    }
    for (int j = late ? U0 : 0; j < NZ; ++j) {
        const real part = steps[j] / (1 + sizes[j]);
        worst = isnan(part) ? part : at_least(worst, part);
    }
    if (worst < LOOSE_TOLERANCE) {
        FOR_EACH_BOUND(s, k, i) {
            const bound *b = &s->bounds[i];
            const barrier *t = &s->barriers[k][i];
            const real size = 1 + sizes[b->slot] + t->slack;
            worst = at_least(worst, absolute(residual(s, k, b, t)) / size);
        }
    }
    return worst;
}

/* Farkas: the duals weight the hard constraints into one inequality. If no input within its bounds
 * can meet that one, none meets them all. */
static bool proves_infeasible(const solver *s) {
    real costate[NX] = {0}, best = 0, size = 0;
    for (int k = HORIZON; k >= 0; --k) {
        real slope[SLOTS] = {0};
        const int end = k < HORIZON ? s->first_on_input : s->first_with_input;
        for (int i = first_bound(s, k); i < end; ++i) {
            const bound *b = &s->bounds[i];
            const real dual = is_hard(b) ? s->barriers[k][i].dual : 0;
            slope[b->slot] += b->sign * dual;
            best += dual * margin(s, k, b);
            size += dual * (1 + absolute(b->limit));
        }
        add_rows(&s->stages[k], &slope[NZ], slope);
        for (int i = 0; k < HORIZON && i < NX; ++i) {
            for (int j = 0; j < NZ; j += LANES) {
                store(&slope[j], load(&slope[j]) + costate[i] * load(&s->stages[k].AB[i][j]));
            }
        }
        memcpy(costate, slope, sizeof costate);
        for (int j = U0; k < HORIZON && j < U0 + NU; ++j) {
            /* An open side counts as very far away. */
            const real u = value(s, k, j), far = (1 + absolute(u)) * BY_PRECISION(1e6, 1e3);
            best += slope[j] * clip((slope[j] > 0 ? s->upper[j] : s->lower[j]) - u, -far, far);
        }
    }
    return best < -TOLERANCE * size;
}

/* Hand the bounds that hold to the next QP. A slack that the predictor would close is such a one.
 */
static void note_active_bounds(solver *s) {
    s->constrained = false;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        const barrier *t = &s->barriers[k][i];
        if (t->slack_step * t->dual < t->dual_step * t->slack || margin(s, k, b) < 0) {
            if (i < s->first_on_input) {
                s->constrained = true;
            } else {
                s->active[k][b->slot - U0] = b->sign > 0 ? -1 : 1;
            }
        }
    }
}

int ctl_solve_interior(solver *s, bool relaxed) {
    const int pairs = start(s, relaxed);
    real error = pairs == 0 ? 0 : 1;
    bool factored = pairs >= 0;
    for (int iteration = 1; pairs > 0; ++iteration) {
        ++s->qp_iterations;
        if (!(factored = factor_predictor(s))) {
            if (iteration == MAX_ITERATIONS) {
                break;
            }
            /* The start factored, so it is the barriers that have swamped H. */
            for (int i = 0; i < s->first_on_input; ++i) {
                s->bounds[i].guard *= 30;
            }
            continue;
        }
        const real room = finish_step(s), previous = error;
        error = distance(s, room, iteration > MAX_ITERATIONS / 2);
        if (error < TOLERANCE || (error < LOOSE_TOLERANCE && error >= previous)) {
            advance(s, at_most(room, 1));
            break;
        }
        if (!relaxed && room < (real)0.9 && s->first_on_input > 0 && proves_infeasible(s)) {
            return CTL_INFEASIBLE;
        }
        if (iteration == MAX_ITERATIONS || isnan(error)) {
            break;
        }
        aim_corrector(s, pairs, room);
        advance(s, at_most((real)0.995 * finish_step(s), 1));
    }
    if (!(error < LOOSE_TOLERANCE)) {
        return factored ? CTL_QP_FAILED : CTL_FACTORISATION_FAILED;
    }
    note_active_bounds(s);
    return CTL_OK;
}
