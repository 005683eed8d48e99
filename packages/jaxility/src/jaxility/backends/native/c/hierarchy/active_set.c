/* One level under its limits, by Goldfarb and Idnani's dual method. It starts from the optimum
 * without limits, and only those that are passed are ever projected. */
#include "hqp.h"

#define TOLERANCE ((real)1e-10)
/* A normal is a combination of the active ones if no more than this is left of it. */
#define DEPENDENT ((real)1e-9)
/* An earlier level may leave limits no room between them, as does the tip of a cone. One that the
 * others decide may then seem passed by their rounding, which is up to this many tolerances. */
#define DECIDED 1000

typedef struct {
    int row;
    real excess; /* above the upper limit, or negative below the lower */
} violation;

typedef struct {
    long_row y;
    int span; /* the coordinates in use */
    real tolerance;
    bool settled[LIMITED_ROWS]; /* active, or decided by those that are */
} search;

static violation worst_violation(const search *at, const hqp_problem *p, const level *l,
                                 const real *z) {
    violation worst = {-1, at->tolerance};
    for (int row = l->bounds == NO_BOUNDS ? VARIABLES : 0; row < LIMITED_ROWS; ++row) {
        const real value = row < VARIABLES ? z[row] + at->y.at[WIDTH + row] : row_value(p, row, z);
        const real above = value - p->upper[row], below = p->lower[row] - value;
        if (at_least(above, below) > absolute(worst.excess) && !at->settled[row]) {
            worst = (violation){row, above > below ? above : -below};
        }
    }
    return worst;
}

/* Takes the active normals' part out of `rest`. `along` is that part in the frame, and `shares` is
 * the same in the normals. */
static void split(const hqp_work *w, int span, real *rest, real *along, real *shares) {
    memset(along, 0, (size_t)w->count * sizeof(real));
    for (int pass = 0; pass < 2; ++pass) { /* once is not orthogonal enough */
        for (int i = 0; i < w->count; ++i) {
            const real part = dot(w->frame[i].at, rest, span);
            add_multiple(rest, -part, w->frame[i].at, span);
            along[i] += part;
        }
    }
    for (int i = w->count - 1; i >= 0; --i) {
        real sum = along[i];
        for (int j = i + 1; j < w->count; ++j) {
            sum -= w->triangle[j][i] * shares[j];
        }
        shares[i] = sum / w->triangle[i][i];
    }
}

/* Each later normal moves up, and a rotation of the frame makes the triangle one again. */
static void release(hqp_work *w, search *at, int which) {
    --w->count;
    for (int i = which; i < w->count; ++i) {
        w->active[i] = w->active[i + 1];
        w->multipliers[i] = w->multipliers[i + 1];
        memcpy(w->triangle[i], w->triangle[i + 1], (size_t)(i + 2) * sizeof(real));
    }
    for (int i = which; i < w->count; ++i) {
        const real a = w->triangle[i][i], b = w->triangle[i][i + 1];
        const real length = LIBM(sqrt)(a * a + b * b), cosine = a / length, sine = b / length;
        for (int j = i; j < w->count; ++j) {
            real *pair = &w->triangle[j][i], first = pair[0];
            pair[0] = cosine * first + sine * pair[1];
            pair[1] = cosine * pair[1] - sine * first;
        }
        for (int j = 0; j < at->span; j += LANES) {
            const vec first = load(&w->frame[i].at[j]), second = load(&w->frame[i + 1].at[j]);
            store(&w->frame[i].at[j], cosine * first + sine * second);
            store(&w->frame[i + 1].at[j], cosine * second - sine * first);
        }
    }
    memset(at->settled, 0, sizeof at->settled);
    for (int i = 0; i < w->count; ++i) {
        at->settled[w->active[i]] = true;
    }
}

/* Moves y until this limit is met, and releases those whose multipliers reach zero on the way. */
static outcome meet(hqp_work *w, search *at, violation v, const long_row *normal, int last) {
    const real least = DEPENDENT * LIBM(sqrt)(1 + dot(normal->at, normal->at, at->span));
    real excess = absolute(v.excess), multiplier = 0;
    while (w->iterations < last) {
        ++w->iterations;
        long_row rest = *normal;
        real along[2 * VARIABLES], shares[2 * VARIABLES];
        split(w, at->span, rest.at, along, shares);
        const real square = dot(rest.at, rest.at, at->span);
        const bool moves = square > least * least && w->count < 2 * VARIABLES;
        if (!moves && multiplier == 0 && excess <= DECIDED * at->tolerance) {
            at->settled[v.row] = true;
            return LEVEL_SOLVED;
        }

        int blocking = -1;
        real step = moves ? excess / square : (real)INFINITY;
        for (int i = 0; i < w->count; ++i) {
            if (shares[i] * w->triangle[i][i] > least && w->multipliers[i] < step * shares[i]) {
                step = at_least(w->multipliers[i], 0) / shares[i];
                blocking = i;
            }
        }
        if (!moves && blocking < 0) {
            return LEVEL_INFEASIBLE;
        }
        multiplier += step;
        for (int i = 0; i < w->count; ++i) {
            w->multipliers[i] -= step * shares[i];
        }
        if (moves) {
            add_multiple(at->y.at, -step, rest.at, at->span);
            excess -= step * square;
        }
        if (blocking >= 0) {
            release(w, at, blocking);
            continue;
        }

        const int n = w->count++;
        memcpy(w->triangle[n], along, (size_t)n * sizeof(real));
        const real length = w->triangle[n][n] = LIBM(sqrt)(square);
        for (int j = 0; j < at->span; j += LANES) {
            store(&w->frame[n].at[j], load(&rest.at[j]) * (1 / length));
        }
        w->active[n] = v.row;
        w->multipliers[n] = multiplier;
        at->settled[v.row] = true;
        return LEVEL_SOLVED;
    }
    return LEVEL_UNFINISHED;
}

outcome ctl_solve_level(hqp_work *w, subspace *s, const hqp_problem *p, const level *l) {
    const int last = LESSER(w->budget, w->iterations + LEVEL_ITERATIONS);
    search at = {.span = l->bounds == SOFT_BOUNDS ? 2 * WIDTH : TILED(s->size)};
    real z[VARIABLES], reach = 100;
    ctl_factor_level(w, s, p, l, at.y.at);
    w->count = 0;
    for (;;) { /* each turn but the last spends an iteration */
        ctl_point_at(w, s, at.y.at, z);
        real total = 0;
        for (int i = 0; i < VARIABLES; ++i) {
            total += absolute(z[i]);
        }
        if (!isfinite(total)) {
            return LEVEL_UNFINISHED;
        }
        reach = at_least(reach, total); /* rounding goes with the furthest that z has been */
        at.tolerance = TOLERANCE * reach / 100;

        const violation v = worst_violation(&at, p, l, z);
        if (v.row < 0) {
            memcpy(s->point, z, sizeof z);
            return LEVEL_SOLVED;
        }
        long_row normal = {.at = {0}};
        project(s, p, v.row, normal.at);
        ctl_whiten(w, s->size, normal.at);
        if (l->bounds == SOFT_BOUNDS && v.row < VARIABLES) {
            normal.at[WIDTH + v.row] = 1;
        }
        for (int j = 0; v.excess < 0 && j < at.span; j += LANES) {
            store(&normal.at[j], -load(&normal.at[j]));
        }
        const outcome met = meet(w, &at, v, &normal, last);
        if (met != LEVEL_SOLVED) {
            return met;
        }
    }
}
