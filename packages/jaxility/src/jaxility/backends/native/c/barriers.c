/* Where the interior point starts, and what its duals say when it stops. */
#include "solver.h"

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
real ctl_resistance(const solver *s, int k, int j) {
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
int ctl_start_barriers(solver *s, bool relaxed) {
    memset(s->active, 0, sizeof s->active);
    ctl_reset_curvature(s);
    if (!ctl_riccati_factor(s, s->qp, HORIZON - 1)) {
        return -1;
    }
    ctl_riccati_forward(s, s->qp, false);
    for (int i = 0; i < s->all_bounds; ++i) {
        bound *b = &s->bounds[i];
        b->guard = b->span = 0;
        for (int g = 0; g < VECTORS(HORIZON); ++g) {
            /* Lanes with no stage keep these values, and never move. */
            const vec one = splat(1), kink = splat(has_excess(b));
            s->method.barriers[i][g] =
                (barrier){.margin = one, .slack = one, .dual = one, .excess = kink, .spare = kink};
        }
        b->give = b->l1 == 0 ? 1 / b->l2 : 0;
    }
    FOR_EACH_BOUND(s, k, i) {
        bound *b = &s->bounds[i];
        AT(s, k, i, dual) = ctl_resistance(s, k, b->slot);
        b->guard += 1 / AT(s, k, i, dual);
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
    real product = s->stiffness * QP_TOLERANCE * QP_TOLERANCE, soft_product = 0;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        const real v = at_least(-margin(s, k, b), 0), own = AT(s, k, i, dual);
        const real price = has_excess(b) ? b->l1 + b->l2 * v : b->give > 0 ? v / b->give : 0;
        product = at_least(product, own * v * v);
        soft_product = at_least(soft_product, price * v);
        pairs += 1 + has_excess(b);
    }
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        struct {
            real slack, dual, excess, spare;
        } own = {0, AT(s, k, i, dual), 0, 0}, *t = &own;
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
        AT(s, k, i, margin) = room;
        AT(s, k, i, slack) = t->slack;
        AT(s, k, i, dual) = t->dual;
        AT(s, k, i, excess) = t->excess;
        AT(s, k, i, spare) = t->spare;
    }
    return pairs;
}

/* Farkas: the duals weight the hard constraints into one inequality. If no input within its bounds
 * can meet that one, none meets them all. */
bool ctl_proves_infeasible(const solver *s) {
    real costate[NX] = {0}, best = 0, size = 0;
    for (int k = HORIZON; k >= 0; --k) {
        real slope[SLOTS] = {0};
        const int end = k < HORIZON ? s->first_on_input : s->first_with_input;
        for (int i = first_bound(s, k); i < end; ++i) {
            const bound *b = &s->bounds[i];
            const real dual = is_hard(b) ? AT(s, k, i, dual) : 0;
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
            const real u = s->stages[k].z[j] + s->qp[k].step[j],
                       far = (1 + absolute(u)) * BY_PRECISION(1e6, 1e3);
            best += slope[j] * clip((slope[j] > 0 ? s->upper[j] : s->lower[j]) - u, -far, far);
        }
    }
    return best < -QP_TOLERANCE * size;
}

/* Hand on the bounds that hold. A slack that the predictor would close is such a one. */
void ctl_note_active_bounds(solver *s) {
    s->constrained = s->crowded = false;
    s->all_holds = 0;
    FOR_EACH_BOUND(s, k, i) {
        const bound *b = &s->bounds[i];
        const real dual = AT(s, k, i, dual);
        if (AT(s, k, i, slack_step) * dual >= AT(s, k, i, dual_step) * AT(s, k, i, slack) &&
            margin(s, k, b) >= 0) {
            continue;
        }
        if (i < s->first_on_input) {
            s->constrained = true;
        } else {
            s->active[k][b->slot - U0] = b->sign > 0 ? -1 : 1;
        }
        /* The dual method needs some room to turn in. */
        s->crowded |= s->all_holds == MAX_HOLDS * 3 / 4;
        if (!s->crowded) {
            const bool beyond = dual > b->l1;
            s->holds[s->all_holds++] = (hold){.force = beyond ? dual - b->l1 : at_least(dual, 0),
                                              .stage = (short)k,
                                              .bound = (short)i,
                                              .beyond = beyond};
        }
    }
    s->crowded &= s->constrained;
}
