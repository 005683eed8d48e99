/* Which entries of a measurement to believe.
 *
 * One that lies beyond the GATE is a strike against its sensor, and one within it takes a strike
 * back. Up to PATIENCE strikes, it is an outlier and is left out. After that it is the estimate
 * that must be wrong, so the covariance is widened until the entry fits. An estimate that needs
 * this again and again is lost.
 *
 * The cause may be a model that is worse than its process noise admits. To gate and widen in turn
 * would then shake the machine. So while it is wary after a widening, the filter takes any entry
 * that is only moderately out. At first that is all, and later it widens again.
 */
#include "filter.h"

/* A widening adds so much to a sensor's unrest. An entry that is forced adds one, and one that
 * agrees takes one off. */
#define UNREST 8
#define MOST_UNREST (20 * UNREST)
#define WARY_SAMPLES 100
#define SETTLING_SAMPLES 30
#define MODERATE (10 * GATE)

/* Start again from here, at least as unsure as at first, and with no correlation to carry the jump
 * into what was not measured. A parameter is in doubt by as much as it has moved, since it may have
 * been bad measurements that moved it. If one widening was not enough, one that is far off
 * goes back, as its slopes there may never lead it home. */
static void widen(filter *f, const reading *r, const bool *lasting) {
    real now[ROW], first[ROW], factor = 1;
    find_variances(f->now.U[0], now);
    find_variances(f->start.U[0], first);
    for (int c = 0; c < CTL_NE; ++c) {
        const int j = coordinates[c].value;
        const real moved = j < CTL_NX ? 0 : f->now.z[j] - f->start.z[j];
        if (f->wary > 0 && moved * moved > GATE * GATE * first[c]) {
            f->now.z[j] = f->start.z[j];
        }
        now[c] = at_least(at_least(now[c], first[c]), moved * moved);
    }
    for (int i = 0; i < CTL_NY; ++i) {
        real spread = 0;
        for (int c = 0; lasting[i] && c < CTL_NE - CTL_ESTIMATED; ++c) {
            spread += r->H[i][c] * r->H[i][c] * now[c];
        }
        /* Where the slope is near zero, no factor would do. */
        const real needed = spread > 0 ? absolute(r->y[i]) / LIBM(sqrt)(spread) : 1;
        factor = at_least(factor, at_most(needed, (real)1e6));
    }
    memset(f->now.U, 0, sizeof f->now.U);
    for (int c = 0; c < CTL_NE; ++c) {
        const real deviation = LIBM(sqrt)(now[c]);
        f->now.U[c][c] = c >= CTL_NE - CTL_ESTIMATED ? deviation
                         : coordinates[c].axis < 0   ? factor * deviation
                                                     : at_most(factor * deviation, 2);
    }
}

/* `r` holds the residuals. Each entry of y that is to be left out becomes NaN. */
verdict ctl_gate(filter *f, real *y, const reading *r) {
    verdict v = {0};
    bool lasting[CTL_NY] = {0};
    DO_NOT_UNROLL
    for (int i = 0; i < CTL_NY; ++i) {
        sensor *s = &f->sensors[i];
        s->innovation = (real)NAN;
        s->outlier = false;
        if (isnan(y[i])) {
            continue;
        }
        real seen[ROW];
        times(f->now.U[0], r->H[i], seen);
        s->innovation = r->y[i] / LIBM(sqrt)(block_dot(seen, seen, ROW) + f->noise[i][i]);
        const bool moderate = f->wary > 0 && absolute(s->innovation) <= MODERATE;
        if (isinf(y[i])) {
            s->outlier = true;
        } else if (!isfinite(s->innovation)) { /* the sensor's model is undefined here */
            s->outlier = true;
            s->unrest += UNREST;
        } else if (absolute(s->innovation) <= GATE) {
            s->trusted = true;
            s->strikes -= s->strikes > 0;
            s->unrest -= s->unrest > 0;
            s->owed -= s->owed > 0;
        } else if (moderate && f->wary > WARY_SAMPLES - SETTLING_SAMPLES) {
            v.forced = true;
            s->owed += s->owed <= PATIENCE;
            ++s->unrest;
        } else if (!moderate && s->trusted && s->strikes < PATIENCE) {
            s->outlier = true;
            ++s->strikes;
        } else {
            v.widened = lasting[i] = true;
            s->owed = f->doubt > 0 ? PATIENCE + 1 : s->owed + (s->owed <= PATIENCE);
            s->unrest += UNREST;
        }
        y[i] = s->outlier ? (real)NAN : y[i];
        s->last_was_outlier = s->outlier;
        v.measured |= !s->outlier;
        v.lost |= s->unrest > MOST_UNREST;
    }
    for (int i = 0; i < CTL_NY; ++i) {
        v.gated |= f->sensors[i].last_was_outlier;
        v.unsettled |= f->sensors[i].owed > 0;
    }
    if (v.widened) {
        widen(f, r, lasting);
    }
    f->wary = v.widened ? WARY_SAMPLES : f->wary - (f->wary > 0 && v.measured);
    return v;
}
