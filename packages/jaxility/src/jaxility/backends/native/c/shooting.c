/* Multiple shooting: integrate every interval of the plan, LANES intervals at a time. */
#include "solver.h"

/* Lanes past the end of the horizon repeat its last interval. */
INLINE int interval(int first, int lane) {
    return HORIZON % LANES == 0 || first + lane < HORIZON ? first + lane : HORIZON - 1;
}

/* Fill in [A B] and the gaps. False if the plan is too far from the dynamics to mend. */
bool ctl_linearise_dynamics(solver *s) {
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
        ctl_integrate(s, z, s->parameters[first / LANES], next, true);

        for (int lane = 0; lane < LANES && first + lane < HORIZON; ++lane) {
            stage *here = &s->stages[first + lane];
            real *gap = s->qp[first + lane].gap;
            int entry = 0;
            UNROLL_SMALL
            for (int i = 0; i < NX; ++i) {
                gap[i] = LANE(next[i], lane) - here[1].z[i];
                UNROLL_SMALL
                for (int j = 0; j < NX + NU; ++j) {
                    if (structure[i][j] == VARIES) {
                        here->AB[i][slot(j)] = LANE(s->entries[entry], lane);
                        ++entry;
                    } else if (structure[i][j] == ONE) {
                        here->AB[i][slot(j)] = 1;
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
    s->gap = lane_sum(gaps) / (HORIZON + lane_sum(states));
    return s->warm ? s->gap < 10 : isfinite(s->gap);
}

/* The weighted sum of the absolute gaps at the trial point. */
real ctl_trial_gap(solver *s, const real *weights) {
    real total = 0;
    for (int first = 0; first < HORIZON; first += LANES) {
        vec z[NX + NU] = {0}, next[NX];
        for (int i = 0; i < NX + NU; ++i) {
            for (int lane = 0; lane < LANES; ++lane) {
                LANE(z[i], lane) = trial(s, interval(first, lane))[slot(i)];
            }
        }
        ctl_integrate(s, z, s->parameters[first / LANES], next, false);
        for (int lane = 0; lane < LANES && first + lane < HORIZON; ++lane) {
            for (int i = 0; i < NX; ++i) {
                total += weights[i] * absolute(LANE(next[i], lane) - trial(s, first + lane + 1)[i]);
            }
        }
    }
    return total;
}

void ctl_predict_once(solver *s, const real *x, const real *u, real *next, real *A, real *B) {
    vec z[NX + NU], result[NX];
    for (int i = 0; i < NX + NU; ++i) {
        z[i] = splat(i < CTL_NX ? x[i] : i < NX ? 0 : u[i - NX]);
    }
    ctl_integrate(s, z, s->parameters[0], result, A != NULL);
    const vec *entry = s->entries;
    for (int i = 0; i < CTL_NX; ++i) {
        next[i] = LANE(result[i], 0);
        for (int j = 0; A && j < CTL_NX + NU; ++j) {
            real *derivative = j < CTL_NX ? &A[i * CTL_NX + j] : &B[i * NU + j - CTL_NX];
            *derivative = structure[i][j < CTL_NX ? j : j - CTL_NX + NX] ? LANE(*entry++, 0) : 0;
        }
    }
}
