/* The limits on states and inputs, as limits on this instant's rows. */
#include "solver.h"

/* The most that a joint may accelerate towards a limit `gap` ahead, at which it must stop. Far
 * away it may go as fast as it can brake from. Near by, the gap closes exponentially. */
static real towards_stop(real gap, real speed, int joint) {
    const real rate = position_rates[joint];
    if (!isfinite(gap)) {
        return gap;
    }
    const real root = LIBM(sqrt)(1 + 2 * rate * rate * absolute(gap) * inverse_braking[joint]);
    const real allowed = 2 * rate * gap / (1 + root);
    return rate * (allowed - speed - speed / root);
}

static void limit_joint(const solver *s, const real *x, int joint, real *lower, real *upper) {
    const int q = NQ - JOINTS + joint, v = CTL_NX - JOINTS + joint;
    real most = towards_stop(s->upper[q] - x[q], x[v], joint);
    real least = -towards_stop(x[q] - s->lower[q], -x[v], joint);
    if (least > most) { /* the limit ahead decides */
        least = most = x[v] > 0 ? most : least;
    }
    /* Not even to return within its positions may it pass its speed. */
    const real slowest = speed_rates[joint] * (s->lower[v] - x[v]);
    const real fastest = speed_rates[joint] * (s->upper[v] - x[v]);
    const real floor = *lower, ceiling = *upper;
    *lower = clip(clip(least, slowest, fastest), floor, ceiling);
    *upper = clip(clip(most, slowest, fastest), floor, ceiling);
}

void ctl_limit_rows(solver *s, const real *x) {
    hqp_problem *p = &s->problem;
    for (int i = 0; i < VARIABLES; ++i) {
        real lower = s->lower[ON_ROWS + i], upper = s->upper[ON_ROWS + i];
        if (BASE <= i && i < NV) {
            limit_joint(s, x, i - BASE, &lower, &upper);
        }
        p->lower[i] = is_absent(s, i) ? 0 : lower / variable_units[i];
        p->upper[i] = is_absent(s, i) ? 0 : upper / variable_units[i];
    }
    for (int i = 0; i < CTL_NU; ++i) {
        p->lower[EFFORT_ROWS + i] = s->lower[ON_INPUTS + i] / effort_units[i];
        p->upper[EFFORT_ROWS + i] = s->upper[ON_INPUTS + i] / effort_units[i];
    }
    for (int row = CONE_ROWS; row < LIMITED_ROWS; ++row) {
        p->lower[row] = -(real)INFINITY;
        p->upper[row] = 0;
    }
}
