/* The Riccati recursion (Rao, Wright and Rawlings, 1998), with any inputs fixed at a bound.
 *
 * At each stage the inputs are eliminated one by one, last first, from the Hessian of the stage's
 * cost plus the cost to go. A fixed input is skipped rather than pivoted on, so one recursion
 * serves every working set, and its row gives its multiplier on the way forward.
 */
#include "factor.h"

/* The step that puts a fixed input on its bound. */
INLINE real step_to_bound(const qp_solver *qp, int k, int input) {
    const qp_problem *p = &qp->problem;
    const real *limits = limits_at(p, k, qp->work.fixed[k][input] > 0);
    return limits[U0 + input] - p->stages[k].z[U0 + input];
}

/* H + C' (the rows' own diagonal) C. */
INLINE const hessian_row *whole_hessian(qp_solver *qp, int k, const real *diagonal, bool rows) {
#if NH > 0
    vec weights = {0};
    for (int j = NZ; rows && j < SLOTS; j += LANES) {
        weights += load(&diagonal[j]);
    }
    if (rows && lane_sum(weights) != 0) {
        const real *C = qp->problem.C[k];
        memcpy(qp->work.hessian, hessian_at(&qp->problem, k), sizeof qp->work.hessian);
        for (int r = 0; r < NH; ++r) {
            add_row_squared(C, r, diagonal[NZ + r], qp->work.hessian);
        }
        return (const hessian_row *)qp->work.hessian;
    }
#endif
    (void)diagonal, (void)rows;
    return hessian_at(&qp->problem, k);
}

/* gradient + C' (the rows' own gradient). */
INLINE void whole_gradient(const qp_solver *qp, int k, const real *gradient, bool rows, real *out) {
    memcpy(out, gradient, NZ * sizeof(real));
    if (rows) {
        add_rows(qp->problem.C[k], &gradient[NZ], out);
    }
}

/* gradient += [A B]' costate. */
INLINE void pull_back(const qp_stage *stage, const vec *costate, vec *gradient) {
    UNROLL_SMALL
    for (int i = 0; i < NX; ++i) {
        UNROLL
        for (int b = 0; b < ZV; ++b) {
            if (nonzero_vector(i, b)) {
                gradient[b] += LANE(costate[i / LANES], i % LANES) * load(&stage->AB[i][b * LANES]);
            }
        }
    }
}

INLINE void reduce(qp_solver *qp, int k, const real *own, bool rows, riccati_mode mode) {
    const qp_stage *stage = &qp->problem.stages[k];
    riccati_stage *here = &qp->work.riccati[k];
    const riccati_stage *next = here + 1;
    FORGET(stage);
    FORGET(here);
    FORGET(next);
    vec costate[XV], gradient[ZV];
    memcpy(costate, next->reduced, sizeof costate);
    real whole[NZ];
    whole_gradient(qp, k, own, rows, whole);
    memcpy(gradient, whole, sizeof gradient);
    if (mode != NEWTON_STEP) {
        vec from_gap[XV] = {0};
        block_gemv(from_gap, (const real *)next->P, U0, NX, XV, stage->gap);
        UNROLL
        for (int b = 0; b < XV; ++b) {
            costate[b] += from_gap[b];
        }
    }
    pull_back(stage, costate, gradient);
    UNROLL_SMALL
    for (int input = NU - 1; input >= 0; --input) {
        const int j = U0 + input;
        const real slope = here->reduced[j] = LANE(gradient[j / LANES], j % LANES);
        const real step = qp->work.fixed[k][input] ? step_to_bound(qp, k, input)
                                                   : -slope * qp->work.inverse[k][input];
        block_axpy(gradient, step, here->pivot[input], VECTORS(j));
    }
    memcpy(here->reduced, gradient, XV * sizeof(vec));
}

/* Reduce the gradient from one stage down to 0, and from another first factor each stage. Later
 * stages are as they were. False if the Hessian is not positive definite. */
bool ctl_riccati_backward(qp_solver *qp, const qp_cost *cost, riccati_mode mode, int last_reduced,
                          int last_factored) {
    const bool rows = cost != qp->problem.cost;
    riccati_stage *end = &qp->work.riccati[HORIZON];
    if (last_factored == HORIZON - 1) {
        const hessian_row *H = whole_hessian(qp, HORIZON, cost[HORIZON].diagonal, rows);
        for (int i = 0; i < NX; ++i) {
            memcpy(end->P[i], H[i], sizeof end->P[i]);
            end->P[i][i] += cost[HORIZON].diagonal[i];
        }
    }
    whole_gradient(qp, HORIZON, cost[HORIZON].gradient, rows, end->reduced);
    for (int k = last_reduced; k >= 0; --k) {
        const real *diagonal = cost[k].diagonal;
        if (k <= last_factored &&
            !factor_stage(qp, k, whole_hessian(qp, k, diagonal, rows), diagonal)) {
            return false;
        }
        reduce(qp, k, cost[k].gradient, rows, mode);
    }
    return true;
}

/* gradient = [A B]' costate, with another problem in each lane. */
INLINE void pull_back_lanes(const qp_stage *stage, const vec *restrict costate,
                            vec *restrict gradient) {
    enum { COLUMNS = 9 };
    UNROLL_SMALL
    for (int first = 0; first < NX + NU; first += COLUMNS) {
        vec sums[COLUMNS];
        UNROLL
        for (int n = 0; n < COLUMNS; ++n) {
            sums[n] = EMPTY_SUM;
        }
        UNROLL_SMALL
        for (int i = 0; i < NX; ++i) {
            UNROLL
            for (int n = 0; n < COLUMNS; ++n) {
                const int j = LESSER(first + n, NX + NU - 1);
                if (nonzero(i, j)) {
                    sums[n] += stage->AB[i][slot(j)] * costate[i];
                }
            }
        }
        UNROLL
        for (int n = 0; n < COLUMNS; ++n) {
            gradient[LESSER(first + n, NX + NU - 1)] = sums[n];
        }
    }
}

/* Fill in the rows of up to LANES bounds: how each margin answers the scaled inputs up to its
 * stage, if the later ones follow the feedback. No input may be fixed. */
void ctl_riccati_rows(qp_solver *qp, const active_bound *bounds, int count) {
    dual_work *w = &qp->work.of.dual;
    vec gradient[NX + NU] = {0}, costate[NX];
    int latest = 0;
    for (int lane = 0; lane < count; ++lane) {
        latest = bounds[lane].stage > latest ? bounds[lane].stage : latest;
        block_zero(w->rows[bounds[lane].row], INPUTS);
    }
    for (int k = latest; k >= 0; --k) {
        for (int lane = 0; lane < count; ++lane) {
            const qp_bound *b = &qp->problem.bounds[bounds[lane].bound];
            if (bounds[lane].stage == k) {
                const vec sign = WHERE(lane_numbers() == (real)lane, splat(b->sign));
                if (!is_on_row(b)) {
                    gradient[variable(b->slot)] += sign;
                } else {
                    FOR_EACH_ENTRY(b->slot - NZ, e) {
                        gradient[variable(row_slot[e])] += qp->problem.C[k][e] * sign;
                    }
                }
            }
        }
        const riccati_stage *here = &qp->work.riccati[k];
        vec steps[NU], scaled[NU];
        UNROLL_SMALL
        for (int input = NU - 1; input >= 0; --input) {
            vec own = gradient[NX + input];
            UNROLL_SMALL
            for (int later = NU - 1; later > input; --later) {
                own -= here->pivot[later][U0 + input] * steps[later];
            }
            steps[input] = k < HORIZON ? own * qp->work.inverse[k][input] : splat(0);
            scaled[input] = own * w->root[k < HORIZON ? k * NU + input : 0];
        }
        for (int lane = 0; k < HORIZON && lane < count; ++lane) {
            UNROLL_SMALL
            for (int input = 0; input < NU; ++input) {
                w->rows[bounds[lane].row][k * NU + input] = LANE(scaled[input], lane);
            }
        }
        if (k > 0) {
            UNROLL_SMALL
            for (int i = 0; i < NX; ++i) {
                costate[i] = gradient[i];
                UNROLL_SMALL
                for (int input = NU - 1; input >= 0; --input) {
                    costate[i] -= here->pivot[input][i] * steps[input];
                }
            }
            pull_back_lanes(&qp->problem.stages[k - 1], costate, gradient);
        }
    }
}

/* The rows' steps, from the variables'. */
void ctl_step_rows(const qp_problem *p, qp_vector *step) {
    for (int k = 0; k <= HORIZON; ++k) {
        for (int r = 0; r < NH; ++r) {
            step[k][NZ + r] = row_times(p->C[k], r, step[k]);
        }
    }
}

/* At which bound to fix an input, given the value that it would take if it were free. */
INLINE int choose_side(const qp_problem *p, int k, int j, real wanted, int now) {
    const real *lower = limits_at(p, k, LOWER), *upper = limits_at(p, k, UPPER);
    /* This keeps an input that just touches its bound from flipping to and fro. */
    const real hysteresis = BY_PRECISION(1e-10, 1e-5) * absolute(wanted);
    if (now > 0) {
        return wanted + hysteresis >= upper[j] || lower[j] == upper[j];
    }
    if (now < 0) {
        return -(wanted - hysteresis <= lower[j] || lower[j] == upper[j]);
    }
    return (wanted - hysteresis > upper[j]) - (wanted + hysteresis < lower[j]);
}

/* The products with z of LANES rows from `first`, over their leading vectors. */
INLINE vec rows_times(const hessian_row *rows, int count, int first, const vec *z, int vectors,
                      bool sparse) {
    if (NX + NU <= 8) { /* too few to make up for adding across the lanes */
        vec products = {0};
        UNROLL
        for (int r = 0; r < LANES; ++r) {
            real sum = (real)-0.;
            UNROLL
            for (int i = 0; i < NX + NU; ++i) {
                const int j = slot(i);
                if (first + r < count && j < vectors * LANES &&
                    (!sparse || nonzero(first + r, i))) {
                    sum += rows[first + r][j] * LANE(z[j / LANES], j % LANES);
                }
            }
            LANE(products, r) = sum;
        }
        return products;
    }
    vec sums[LANES];
    UNROLL
    for (int r = 0; r < LANES; ++r) {
        sums[r] = EMPTY_SUM;
    }
    UNROLL_SMALL
    for (int b = 0; b < vectors; ++b) {
        UNROLL
        for (int r = 0; r < LANES; ++r) {
            if (first + r < count && (!sparse || nonzero_vector(first + r, b))) {
                sums[r] += load(&rows[first + r][b * LANES]) * z[b];
            }
        }
    }
    return lane_sums(sums);
}

/* Roll the solution out from the state in step[0]. With REVISED_SET, also write the inputs'
 * multipliers, fix those that violate a bound and free those whose multiplier has the wrong sign.
 * Returns the last stage so revised, or -1. */
int ctl_riccati_forward(qp_solver *qp, qp_vector *step, riccati_mode mode) {
    int last = -1;
    vec z[ZV] = {0};
    memcpy(z, step[0], XV * sizeof(vec));
    for (int k = 0; k < HORIZON; ++k) {
        const qp_stage *stage = &qp->problem.stages[k];
        const riccati_stage *here = &qp->work.riccati[k];
        UNROLL_SMALL
        for (int b = XV; b < ZV; ++b) {
            const int first = (b - XV) * LANES;
            const vec slopes = rows_times(here->pivot, NU, first, z, b, false);
            vec inputs = {0};
            UNROLL
            for (int lane = 0; lane < LESSER(LANES, NU); ++lane) {
                const int input = first + lane, j = U0 + input;
                if (input >= NU) {
                    continue;
                }
                real slope = here->reduced[j] + LANE(slopes, lane);
                UNROLL
                for (int before = 0; before < LANES; ++before) {
                    slope += before < lane
                                 ? here->pivot[input][b * LANES + before] * LANE(inputs, before)
                                 : (real)-0.;
                }
                const int now = qp->work.fixed[k][input];
                const real free = -slope * qp->work.inverse[k][input];
                const real taken = LANE(inputs, lane) = now ? step_to_bound(qp, k, input) : free;
                if (mode == REVISED_SET) {
                    const int side = choose_side(&qp->problem, k, j, stage->z[j] + free, now);
                    qp->solution.multipliers[k][j] =
                        now ? -(slope + here->pivot[input][j] * taken) : 0;
                    if (side != now) {
                        qp->work.fixed[k][input] = (signed char)side;
                        last = k;
                    }
                }
            }
            store(&step[k][b * LANES], z[b] = inputs);
        }
        static const real no_gap[U0] = {0};
        const real *gap = mode == NEWTON_STEP ? no_gap : stage->gap;
        vec next[XV];
        UNROLL_SMALL
        for (int b = 0; b < XV; ++b) {
            next[b] = load(&gap[b * LANES]) + rows_times(stage->AB, NX, b * LANES, z, ZV, true);
        }
        UNROLL_SMALL
        for (int b = 0; b < XV; ++b) {
            store(&step[k + 1][b * LANES], z[b] = next[b]);
        }
    }
    if (NH > 0) {
        ctl_step_rows(&qp->problem, step);
    }
    return last;
}

/* Bring a step that follows the dynamics within the inputs' bounds. The later inputs answer each
 * change by the feedback, or unstable dynamics would carry the plan away. */
void ctl_clip_inputs(qp_solver *qp) {
    const qp_problem *p = &qp->problem;
    real moved[NZ] = {0};
    for (int k = 0; k < HORIZON; ++k) {
        real *step = qp->solution.step[k], next[NX];
        for (int input = 0, j = U0; input < NU; ++input, ++j) {
            real slope = 0;
            for (int i = 0; !qp->work.fixed[k][input] && i < NX + input; ++i) {
                slope += qp->work.riccati[k].pivot[input][slot(i)] * moved[slot(i)];
            }
            const real now = p->stages[k].z[j] + step[j];
            moved[j] = within_limits(p, k, j, now - slope * qp->work.inverse[k][input]) - now;
            step[j] += moved[j];
        }
        for (int i = 0; i < NX; ++i) {
            qp->solution.step[k + 1][i] += next[i] = dot(p->stages[k].AB[i], moved, NZ);
        }
        memcpy(moved, next, sizeof next);
    }
    ctl_step_rows(p, qp->solution.step);
}
