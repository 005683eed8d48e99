/* Mehrotra's predictor-corrector method for the QP, on the Riccati recursion.
 *
 * Each bound has a slack and a dual:  margin(dz) + give * dual = slack >= 0,  dual >= 0.
 * `give` is zero for a hard bound. In the relaxed problem state bounds give, which makes them
 * quadratic penalties.
 */
#include "solver.h"

#define MAX_ITERATIONS 50
#define TOLERANCE BY_PRECISION(1e-8, 1e-4)
/* Enough when rounding has stopped further progress. */
#define LOOSE_TOLERANCE BY_PRECISION(1e-5, 3e-3)

typedef struct {
    real give;
    real guard; /* more give, in the Newton matrix alone, so that rounding cannot swamp H */
    int count;
} method;

/* The first stage's state is given, and the last stage has no input. */
INLINE int first_bound(const solver *s, int k) {
    return k == 0 ? s->state_bounds : 0;
}

INLINE int end_bound(const solver *s, int k) {
    return k == HORIZON ? s->state_bounds : s->all_bounds;
}

#define FOR_EACH_BOUND(s, k, i)                                                                    \
    for (int k = 0; k <= HORIZON; ++k)                                                             \
        for (int i = first_bound(s, k), end = end_bound(s, k); i < end; ++i)

INLINE real value(const solver *s, int k, int j) {
    return s->stages[k].z[j] + s->qp[k].step[j];
}

INLINE real margin(const solver *s, int k, int i) {
    const bound *b = &s->bounds[i];
    return b->sign * ((s->stages[k].z[b->slot] - b->limit) + s->qp[k].step[b->slot]);
}

INLINE real residual(const solver *s, const method *m, int k, int i) {
    const barrier *t = &s->barriers[k][i];
    return margin(s, k, i) - t->slack + (i < s->state_bounds ? m->give * t->dual : 0);
}

/* The reciprocal of the slack, as the Newton matrix sees it. */
INLINE real reciprocal(const solver *s, const method *m, int k, int i) {
    const barrier *t = &s->barriers[k][i];
    return 1 / (t->slack + (i < s->state_bounds ? (m->give + m->guard) * t->dual : 0));
}

/* Start from the optimum without bounds, with duals of the size that its violations call for. */
static bool start(solver *s, method *m) {
    memset(s->active, 0, sizeof s->active);
    ctl_reset_curvature(s);
    if (!ctl_riccati_factor(s, s->qp, HORIZON - 1)) {
        return false;
    }
    ctl_riccati_forward(s, s->qp, false);

    real product = 0;
    FOR_EACH_BOUND(s, k, i) {
        const int j = s->bounds[i].slot;
        const real curvature = j < U0 ? s->stages[k].P[j][j] : 1 / s->stages[k].inverse[j - U0];
        const real violation = at_least(-margin(s, k, i), 0);
        s->barriers[k][i].dual = at_least(curvature, s->stiffness * (real)1e-6);
        const real price = j < U0 && m->give > 0 ? 1 / m->give : 0;
        product = at_least(product, (s->barriers[k][i].dual + price) * violation * violation);
        ++m->count;
    }
    product = at_least(product, s->stiffness * TOLERANCE * TOLERANCE);
    FOR_EACH_BOUND(s, k, i) {
        barrier *t = &s->barriers[k][i];
        const real size = 1 + absolute(margin(s, k, i));
        const real reach =
            at_most(LIBM(sqrt)(product / t->dual), m->give > 0 ? size : (real)INFINITY);
        t->slack = at_least(margin(s, k, i), reach);
        t->dual = product / t->slack;
    }
    return true;
}

/* The Newton system's gradient but for the bounds. It has no gaps, as the start has none. */
static void measure_residuals(solver *s) {
    for (int k = 0; k <= HORIZON; ++k) {
        const stage *here = &s->stages[k];
        const terms *qp = &s->qp[k];
        terms *newton = &s->newton[k];
        times_hessian(s, k, qp->step, newton->gradient);
        for (int j = 0; j < NZ; ++j) {
            newton->gradient[j] += qp->gradient[j] + here->curvature[j] * qp->step[j];
        }
    }
}

/* Complete the Newton step, whose dual_step holds its right-hand side, and find its room. */
static real finish_step(solver *s, const method *m) {
    ctl_riccati_forward(s, s->newton, false);
    real crowding = 0;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        barrier *t = &s->barriers[k][i];
        const real move = b->sign * s->newton[k].step[b->slot];
        t->dual_step -= t->dual * move * reciprocal(s, m, k, i);
        t->slack_step = move + residual(s, m, k, i);
        if (i < s->state_bounds) {
            t->slack_step += (m->give + m->guard) * t->dual_step;
        }
        crowding = at_least(crowding, -t->slack_step / t->slack);
        crowding = at_least(crowding, -t->dual_step / t->dual);
    }
    return crowding > 0 ? 1 / crowding : 2;
}

/* Factor the Newton matrix, for a step that aims straight at the solution. */
static bool factor_predictor(solver *s, const method *m) {
    ctl_reset_curvature(s);
    measure_residuals(s);
    s->curved = true;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        barrier *t = &s->barriers[k][i];
        const real weight = t->dual * reciprocal(s, m, k, i);
        t->dual_step = -weight * (t->slack + residual(s, m, k, i));
        s->stages[k].curvature[b->slot] += weight;
        s->newton[k].gradient[b->slot] -= b->sign * (t->dual + t->dual_step);
    }
    return ctl_riccati_factor(s, s->newton, HORIZON - 1);
}

/* Aim instead at the central path, as far along it as the predictor could reach. */
static void aim_corrector(solver *s, const method *m, real room) {
    const real length = at_most(room, 1);
    real now = 0, then = 0;
    FOR_EACH_BOUND(s, k, i) {
        const barrier *t = &s->barriers[k][i];
        now += t->slack * t->dual;
        then += (t->slack + length * t->slack_step) * (t->dual + length * t->dual_step);
    }
    const real ratio = then / now, target = ratio * ratio * then / (real)m->count;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        barrier *t = &s->barriers[k][i];
        const real scale = reciprocal(s, m, k, i);
        /* A slack lost in the rounding of its variable would block every later step. */
        const real width = s->upper[b->slot] - s->lower[b->slot];
        const real least = t->dual * at_most(8 * EPSILON * (1 + absolute(b->limit)), width / 4);
        const real change =
            (at_least(target, least) - length * t->slack_step * t->dual_step) * scale;
        t->dual_step = change - t->dual * scale * (t->slack + residual(s, m, k, i));
        s->newton[k].gradient[b->slot] -= b->sign * change;
    }
    ctl_riccati_backward(s, s->newton);
}

static void advance(solver *s, real length) {
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NZ; ++j) {
            s->qp[k].step[j] += length * s->newton[k].step[j];
        }
    }
    FOR_EACH_BOUND(s, k, i) {
        barrier *t = &s->barriers[k][i];
        t->slack += length * t->slack_step;
        t->dual += length * t->dual_step;
    }
}

/* How far the solution is, relative to each variable. The predictor's step measures that, provided
 * that it can be taken nearly whole. */
static real distance(const solver *s, const method *m, real room) {
    real worst = room > (real)0.5 ? 0 : 1;
    for (int k = 0; k <= HORIZON; ++k) {
        for (int j = 0; j < NZ; ++j) {
            const real part = absolute(s->newton[k].step[j]) / (1 + absolute(value(s, k, j)));
            worst = part <= worst ? worst : part;
        }
    }
    FOR_EACH_BOUND(s, k, i) {
        const real size = 1 + absolute(value(s, k, s->bounds[i].slot)) + s->barriers[k][i].slack;
        worst = at_least(worst, absolute(residual(s, m, k, i)) / size);
    }
    return worst;
}

/* Farkas: the duals weight the state bounds into one inequality. If no input within its bounds
 * can meet that one, none meets them all. */
static bool proves_infeasible(const solver *s) {
    real costate[NX] = {0}, best = 0, size = 0;
    for (int k = HORIZON; k > 0; --k) {
        for (int i = 0; i < s->state_bounds; ++i) {
            const bound *b = &s->bounds[i];
            const real dual = s->barriers[k][i].dual;
            costate[b->slot] += b->sign * dual;
            best += dual * margin(s, k, i);
            size += dual * (1 + absolute(b->limit));
        }
        real slope[NZ] = {0};
        for (int i = 0; i < NX; ++i) {
            for (int j = 0; j < NZ; ++j) {
                slope[j] += costate[i] * s->stages[k - 1].AB[i][j];
            }
        }
        memcpy(costate, slope, sizeof costate);
        for (int j = U0; j < U0 + NU; ++j) {
            /* An open side counts as very far away. */
            const real u = value(s, k - 1, j), far = (1 + absolute(u)) * BY_PRECISION(1e6, 1e3);
            best += slope[j] * clip((slope[j] > 0 ? s->upper[j] : s->lower[j]) - u, -far, far);
        }
    }
    return best < -TOLERANCE * size;
}

/* Hand the bounds that hold to the next QP. A slack that the predictor would close is such a one.
 */
static void note_active_bounds(solver *s) {
    s->state_bounds_active = false;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        const barrier *t = &s->barriers[k][i];
        if (t->slack_step * t->dual < t->dual_step * t->slack || margin(s, k, i) < 0) {
            if (i < s->state_bounds) {
                s->state_bounds_active = true;
            } else {
                s->active[k][b->slot - U0] = b->sign > 0 ? -1 : 1;
            }
        }
    }
}

int ctl_solve_interior(solver *s, bool relaxed) {
    method m = {.give = relaxed ? 1 / relaxation_weight(s) : 0,
                .guard = BY_PRECISION(1e-13, 1e-5) / s->stiffness};
    if (!start(s, &m)) {
        return CTL_FACTORISATION_FAILED;
    }
    real error = 1;
    bool factored = true;
    for (int iteration = 1; m.count > 0; ++iteration) {
        ++s->qp_iterations;
        if (!(factored = factor_predictor(s, &m))) {
            break;
        }
        const real room = finish_step(s, &m), previous = error;
        error = distance(s, &m, room);
        if (error < TOLERANCE || (error < LOOSE_TOLERANCE && error >= previous)) {
            advance(s, at_most(room, 1));
            break;
        }
        if (!relaxed && room < (real)0.9 && s->state_bounds > 0 && proves_infeasible(s)) {
            return CTL_INFEASIBLE;
        }
        if (iteration == MAX_ITERATIONS || isnan(error)) {
            break;
        }
        aim_corrector(s, &m, room);
        advance(s, at_most((real)0.995 * finish_step(s, &m), 1));
    }
    if (m.count > 0 && !(error < LOOSE_TOLERANCE)) {
        return factored ? CTL_QP_FAILED : CTL_FACTORISATION_FAILED;
    }
    note_active_bounds(s);
    return CTL_OK;
}
