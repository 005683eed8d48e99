/* Holding rows, by Gaussian elimination. Unlike a reflection it leaves most of the basis zero. */
#include "hqp.h"

/* A row whose gradient is below this is held already. */
#define LEAST_PIVOT ((real)1e-10)
#define CONSISTENT ((real)1e-8)
/* The least squared slope that counts, and a squared effort that is as good as none. */
#define FLATTEST ((real)1e-6)
#define NEGLIGIBLE ((real)1e-12)

void ctl_free_all(subspace *s, const bool *absent) {
    memset(s, 0, sizeof *s);
    for (int i = 0; i < VARIABLES; ++i) {
        if (!absent[i]) {
            s->basis[i].at[s->size++] = 1;
        }
    }
}

/* Spends the direction that changes the row most, to change it by this much. The last direction
 * takes that one's place. */
static bool eliminate(subspace *s, const hqp_problem *p, int row, real change) {
    dense_row gradient;
    project(s, p, row, gradient.at);
    int pivot = -1;
    real steepest = LEAST_PIVOT;
    for (int j = 0; j < s->size; ++j) {
        const real slope = absolute(gradient.at[j]);
        pivot = slope > steepest ? j : pivot;
        steepest = slope > steepest ? slope : steepest;
    }
    if (pivot < 0) {
        return absolute(change) <= CONSISTENT;
    }
    const int last = --s->size;
    const real inverse = 1 / gradient.at[pivot];
    for (int i = 0; i < VARIABLES; ++i) {
        real *own = s->basis[i].at;
        if (own[pivot] != 0) {
            const real share = own[pivot] * inverse;
            s->point[i] += share * change;
            add_multiple(own, -share, gradient.at, last + 1);
        }
        own[pivot] = own[last];
        own[last] = 0;
    }
    return true;
}

bool ctl_hold_row(subspace *s, const hqp_problem *p, int row, real value) {
    return eliminate(s, p, row, value - row_value(p, row, s->point));
}

void ctl_hold_level(subspace *s, const hqp_problem *p, const level *l) {
    for (int row = l->first; row < l->end && s->size > 0; ++row) {
        if (p->weights[row] > 0) {
            eliminate(s, p, row, 0);
        }
    }
}

static bool is_held(const subspace *s, const hqp_problem *p, int row) {
    dense_row gradient;
    project(s, p, row, gradient.at);
    return dot(gradient.at, gradient.at, s->size) <= LEAST_PIVOT * LEAST_PIVOT;
}

/* Near a singularity, what held rows leave free swings about with the least motion, and a later
 * level would chatter. Damped least squares misses its goal by damping / slope times its own
 * effort, which gives the rows' slope in the direction that they are pulled. */
void ctl_guard_singularity(subspace *s, const hqp_problem *p, const level *l) {
    const real damping = l->damping[0];
    real missed = 0, effort = NEGLIGIBLE;
    for (int row = l->first; row < l->end; ++row) {
        if (p->weights[row] > 0 && !is_held(s, p, row)) {
            const real value = row_value(p, row, s->point);
            missed += p->weights[row] * value * value;
        }
    }
    for (int i = 0; i < LEADING_VARIABLES; ++i) {
        effort += (s->point[i] - p->centre[i]) * (s->point[i] - p->centre[i]);
    }
    const real stuck = missed / (damping * damping * effort + FLATTEST * missed);
    for (int row = l->first; row < l->end; ++row) {
        const real share = damping * stuck * p->weights[row];
        for (int e = row_start[row]; e < row_start[row + 1]; ++e) {
            s->reluctance[row_column[e]] += share * p->entries[e] * p->entries[e];
        }
    }
}
