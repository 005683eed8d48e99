/* Multiple shooting: integrate every interval of the plan, LANES intervals at a time. */
#include "solver.h"

INLINE void slope(solver *s, int index, const vec *x, const vec *u, vec *f, bool derivatives) {
    if (derivatives) {
        vec *jacobian = &s->jacobians[index * JACOBIAN_ENTRIES];
        ctl_model_jacobian(x, u, s->parameters, f, jacobian, s->scratch);
    } else {
        ctl_model_value(x, u, s->parameters, f, s->scratch);
    }
}

/* One sample from z = (x, u). With `derivatives`, [A B] is left in s->entries. */
NOINLINE void integrate(solver *s, const vec *restrict z, vec *restrict next, bool derivatives) {
#if DISCRETE
    slope(s, 0, z, z + NX, next, derivatives);
#else
    static const real reach[] = {(real)(CTL_DT / 2), (real)(CTL_DT / 2), (real)CTL_DT, 0};
    static const real share[] = {(real)(CTL_DT / 6), (real)(CTL_DT / 3), (real)(CTL_DT / 3),
                                 (real)(CTL_DT / 6)};
    vec x[NX], f[NX], change[NX] = {0};
    UNROLL
    for (int index = 0; index < SLOPES; ++index) {
        slope(s, index, index ? x : z, z + NX, f, derivatives);
        UNROLL_SMALL
        for (int i = 0; i < NX; ++i) {
            x[i] = z[i] + reach[index] * f[i];
            change[i] += share[index] * f[i];
        }
    }
    UNROLL_SMALL
    for (int i = 0; i < NX; ++i) {
        next[i] = z[i] + change[i];
    }
#endif
    if (derivatives) {
        ctl_model_chain(s->jacobians, s->entries, s->scratch);
    }
}

/* Lanes past the end of the horizon repeat its last interval. */
INLINE int interval(int first, int lane) {
    return HORIZON % LANES == 0 || first + lane < HORIZON ? first + lane : HORIZON - 1;
}

/* Fill in [A B] and the gaps. False if the plan is too far from the dynamics to mend. */
bool ctl_linearise_plan(solver *s) {
    vec gaps = {0}, states = {0};
    for (int first = 0; first < HORIZON; first += LANES) {
        vec z[NX + NU] = {0}, next[NX];
        UNROLL_SMALL
        for (int i = 0; i < NX + NU; ++i) {
            UNROLL
            for (int lane = 0; lane < LANES; ++lane) {
                LANE(z[i], lane) = s->stages[interval(first, lane)].z[slot(i)];
            }
        }
        integrate(s, z, next, true);

        for (int lane = 0; lane < LANES && first + lane < HORIZON; ++lane) {
            stage *here = &s->stages[first + lane];
            real *gap = s->qp[first + lane].gap;
            int entry = 0;
            UNROLL_SMALL
            for (int i = 0; i < NX; ++i) {
                gap[i] = LANE(next[i], lane) - here[1].z[i];
                UNROLL_SMALL
                for (int j = 0; j < NX + NU; ++j) {
                    if (structure[i][j]) {
                        here->AB[i][slot(j)] = LANE(s->entries[entry], lane);
                        ++entry;
                    }
                }
            }
        }
    }
    for (int k = 0; k < HORIZON; ++k) {
        UNROLL_SMALL
        for (int b = 0; b < XV; ++b) {
            gaps += vabs(load(&s->qp[k].gap[b * LANES]));
            states += vabs(load(&s->stages[k + 1].z[b * LANES]));
        }
    }
    /* A step leaves gaps of second order, so ones that dwarf the plan mean a runaway. A cold
     * plan's gaps are of first order, and may have any finite size. */
    const real gap = lane_sum(gaps);
    return s->warm ? gap < 10 * (HORIZON + lane_sum(states)) : isfinite(gap);
}

/* The sum of the absolute gaps after a step of this length along the QP's solution. */
real ctl_total_gap(solver *s, real length) {
    real total = 0;
    for (int first = 0; first < HORIZON; first += LANES) {
        vec z[NX + NU] = {0}, next[NX];
        for (int i = 0; i < NX + NU; ++i) {
            for (int lane = 0; lane < LANES; ++lane) {
                const int k = interval(first, lane);
                LANE(z[i], lane) = s->stages[k].z[slot(i)] + length * s->qp[k].step[slot(i)];
            }
        }
        integrate(s, z, next, false);
        for (int lane = 0; lane < LANES && first + lane < HORIZON; ++lane) {
            const int k = first + lane + 1;
            for (int i = 0; i < NX; ++i) {
                const real planned = s->stages[k].z[i] + length * s->qp[k].step[i];
                total += absolute(LANE(next[i], lane) - planned);
            }
        }
    }
    return total;
}

void ctl_predict_once(solver *s, const real *x, const real *u, real *next, real *A, real *B) {
    vec z[NX + NU], result[NX];
    for (int i = 0; i < NX + NU; ++i) {
        z[i] = splat(i < NX ? x[i] : u[i - NX]);
    }
    integrate(s, z, result, A != NULL);
    const vec *entry = s->entries;
    for (int i = 0; i < NX; ++i) {
        next[i] = LANE(result[i], 0);
        for (int j = 0; A && j < NX + NU; ++j) {
            real *derivative = j < NX ? &A[i * NX + j] : &B[i * NU + j - NX];
            *derivative = structure[i][j] ? LANE(*entry++, 0) : 0;
        }
    }
}
