/* Where the interior point starts, and what its duals say when it stops. */
#include "qp.h"

/* A field of a bound's barrier at stage k. */
#define AT(qp, k, b, field)                                                                        \
    LANE(BARRIER(qp, b)->at[((k) - (b)->first) / LANES].field, ((k) - (b)->first) % LANES)

/* Roll the optimal feedback out again with each input kept inside its bounds. Returns the cost of
 * doing so, by which the duality gap is bounded. */
static real roll_out_within_bounds(qp_solver *qp) {
    const qp_problem *p = &qp->problem;
    real cost = 0;
    for (int k = 0; k < HORIZON; ++k) {
        const qp_stage *stage = &p->stages[k];
        const riccati_stage *here = &qp->work.riccati[k];
        real *step = qp->solution.step[k];
        for (int j = U0; j < U0 + NU; ++j) {
            real slope = here->reduced[j];
            for (int i = 0; i < j; ++i) {
                slope += i < NX || i >= U0 ? here->pivot[j - U0][i] * step[i] : 0;
            }
            const real wanted = stage->z[j] - slope * qp->work.inverse[k][j - U0];
            const real lower = limits_at(p, k, LOWER)[j], upper = limits_at(p, k, UPPER)[j];
            const real beyond = absolute(wanted - clip(wanted, lower, upper));
            const real inset = at_most(at_least(beyond, qp->scales.size[j]), upper - lower) / 100;
            const real kept = clip(wanted, lower + inset, upper - inset);
            cost += (wanted - kept) * (wanted - kept) / qp->work.inverse[k][j - U0] / 2;
            step[j] = kept - stage->z[j];
        }
        for (int i = 0; i < NX; ++i) {
            qp->solution.step[k + 1][i] = stage->gap[i] + block_dot(stage->AB[i], step, NZ);
        }
    }
    ctl_step_rows(p, qp->solution.step);
    return cost;
}

/* Set up a bound's barrier, with `scale` as the dual that would move it by one. Returns whether the
 * step keeps the bound at every stage. */
static bool measure_bound(qp_solver *qp, const qp_bound *b, bool relaxed) {
    barrier *c = BARRIER(qp, b);
    const vec one = splat(1), kink = splat(has_l1(b));
    for (int g = 0; g < VECTORS(HORIZON); ++g) {
        /* Lanes with no stage keep these values, and never move. */
        c->at[g] = (barrier_lanes){.margin = one,
                                   .inner = {.slack = one, .dual = one},
                                   .outer = {.slack = kink, .dual = kink}};
    }
    bool inside = true;
    real total = c->span = 0;
    c->width = (real)INFINITY;
    for (int k = b->first; k < b->first + b->stages; ++k) {
        total += AT(qp, k, b, scale) = ctl_dual_curvature(qp, k, b);
        const real move = absolute(qp->solution.step[k][b->slot]), beyond = -margin(qp, k, b);
        /* Not the margin itself, which is huge where a bound is switched off. */
        c->span = at_least(c->span, move + at_least(beyond, 0));
        inside &= beyond <= 0;
        c->width = at_most(c->width, limits_at(&qp->problem, k, UPPER)[b->slot] -
                                         limits_at(&qp->problem, k, LOWER)[b->slot]);
    }
    const real usual = total > 0 ? total / (real)b->stages : 1;
    for (int k = b->first; k < b->first + b->stages; ++k) {
        AT(qp, k, b, scale) = 1 / (AT(qp, k, b, scale) > 0 ? AT(qp, k, b, scale) : usual);
    }
    const real share = is_on_input(b) ? 0 : (real)b->stages / HORIZON;
    c->regularisation = usual * share * BY_PRECISION(1e-13, 3e-7);
    c->softness = b->l1 == 0 ? 1 / b->l2 : 0;
    if (relaxed && is_hard(b)) {
        c->softness = c->regularisation * BY_PRECISION(1e9, 1e3);
    }
    return inside;
}

/* Put a bound's pairs at stage k on the central path, at the product `total`. `product` is the part
 * of that which no penalty calls for. A bound that is `kept` has its margin as its slack. */
static void centre(qp_solver *qp, int k, const qp_bound *b, real product, real total, bool kept) {
    const real scale = AT(qp, k, b, scale);
    const real most = at_least(LIBM(sqrt)(product / scale), BARRIER(qp, b)->span);
    /* Any further, and a limit that stands for "none" would make its dual underflow. */
    const real room = at_most(margin(qp, k, b), most / EPSILON);
    real slack = kept && room > 0 ? room : at_least(room, at_most(LIBM(sqrt)(total / scale), most));
    real dual = total / slack;
    if (has_l1(b)) {
        dual = at_most(dual, (b->l1 + b->l2 * slack) / 2);
        slack = total / dual;
        /* The root of  v (l1 + l2 v - dual) = total. */
        const real rest = b->l1 - dual, root = LIBM(sqrt)(rest * rest + 4 * b->l2 * total);
        const real v = rest > 0 ? 2 * total / (rest + root) : (root - rest) / (2 * b->l2);
        AT(qp, k, b, outer.slack) = v;
        AT(qp, k, b, outer.dual) = total / v;
    }
    AT(qp, k, b, margin) = room;
    AT(qp, k, b, inner.slack) = slack;
    AT(qp, k, b, inner.dual) = dual;
}

/* Start from the optimum without bounds, with duals of the size that its violations call for. If
 * the inputs are too weak to hold unstable dynamics, the solution is many decades from there, and a
 * start `within_bounds` is far nearer. Returns how many complementary pairs there are, 0 if none is
 * needed, or -1 if the factorisation fails. */
int ctl_start_barriers(qp_solver *qp, bool relaxed, bool within_bounds) {
    const qp_problem *p = &qp->problem;
    memset(qp->work.fixed, 0, sizeof qp->work.fixed);
    if (!ctl_factor_problem(qp)) {
        return -1;
    }
    ctl_riccati_forward(qp, qp->solution.step, WHOLE_STEP);
    ctl_measure_sizes(qp);
    const real gap = within_bounds ? roll_out_within_bounds(qp) : 0;
    bool inside = true;
    FOR_BOUNDS(p, 0, p->all_bounds, b) {
        inside &= measure_bound(qp, b, relaxed);
    }
    if (inside && gap == 0) {
        return 0;
    }

    int pairs = 0;
    const real least = QP_TOLERANCE * qp->scales.level;
    real product = at_least(least * least, gap), soft_product = 0;
    FOR_EACH_BOUND(p, k, b) {
        const real v = at_least(-margin(qp, k, b), 0), softness = BARRIER(qp, b)->softness;
        const real dual = has_l1(b) ? b->l1 + b->l2 * v : softness > 0 ? v / softness : 0;
        product = at_least(product, AT(qp, k, b, scale) * v * v);
        soft_product = at_least(soft_product, dual * v);
        pairs += 1 + has_l1(b);
    }
    /* The first start has already proved too timid. */
    product *= within_bounds ? 1000 : 1;
    FOR_EACH_BOUND(p, k, b) {
        centre(qp, k, b, product, at_least(product, soft_product), within_bounds && is_on_input(b));
    }
    memset(qp->work.of.interior.step, 0, sizeof qp->work.of.interior.step);
    return pairs;
}

/* Farkas: the duals weight the hard constraints into one inequality. If no input within its bounds
 * can meet that one, none meets them all. */
bool ctl_proves_infeasible(const qp_solver *qp) {
    const qp_problem *p = &qp->problem;
    real costate[NX] = {0}, best = 0, size = 0;
    for (int k = HORIZON; k >= 0; --k) {
        qp_vector slope = {0};
        FOR_CONSTRAINTS_AT(p, k, b) {
            const real dual = is_hard(b) ? AT(qp, k, b, inner.dual) : 0;
            slope[b->slot] += b->sign * dual;
            best += dual * AT(qp, k, b, margin);
            size += dual > 0 ? dual * ctl_allowance(qp, k, b, QP_TOLERANCE) : 0;
        }
        add_rows(p->C[k], &slope[NZ], slope);
        for (int i = 0; k < HORIZON && i < NX; ++i) {
            axpy(slope, costate[i], p->stages[k].AB[i], NZ);
        }
        memcpy(costate, slope, sizeof costate);
        for (int j = U0; k < HORIZON && j < U0 + NU; ++j) {
            /* An open side counts as very far away. */
            const real u = p->stages[k].z[j] + qp->solution.step[k][j],
                       far = (qp->scales.scale[j] + absolute(u)) * BY_PRECISION(1e6, 1e3);
            best += slope[j] * clip(limits_at(p, k, slope[j] > 0)[j] - u, -far, far);
        }
    }
    return best < -size;
}

void ctl_read_multipliers(qp_solver *qp) {
    ctl_clear_multipliers(qp, INTERIOR_POINT);
    FOR_EACH_BOUND(&qp->problem, k, b) {
        const real dual = is_open(&qp->problem, k, b) ? 0 : AT(qp, k, b, inner.dual);
        qp->solution.multipliers[k][b->slot] -= b->sign * dual;
    }
}

/* For the next solve. A bound counts as active if the predictor would close its slack. */
void ctl_guess_working_set(qp_solver *qp) {
    qp_work *work = &qp->work;
    work->start = INPUT_ACTIVE_SET;
    memset(work->duals, 0, sizeof work->duals);
    FOR_EACH_BOUND(&qp->problem, k, b) {
        const real dual = AT(qp, k, b, inner.dual), slack = AT(qp, k, b, inner.slack);
        const bool opens =
            AT(qp, k, b, inner.slack_step) * dual >= AT(qp, k, b, inner.dual_step) * slack;
        if ((!opens || !(margin(qp, k, b) >= 0)) && !is_open(&qp->problem, k, b)) {
            ctl_note_active(work, k, b);
            work->duals[k][b->slot] -= b->sign * dual;
        }
    }
}
