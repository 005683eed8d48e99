/* The target calculation of offset-free control (Muske and Badgwell, 2002).
 *
 * With its new parameters the model is right, but the references are still the old model's, and the
 * two would settle on an offset. So they are shifted, to where the new model moves as the built one
 * did from them. The inputs give way first. Only if that is not enough do the states, the cheapest
 * first, as the force of a slow motor must, or the tilt of a quadrotor in a wind.
 */
#include "estimator.h"
#include "solver.h"

#define SHIFTS (NU + CTL_NE - CTL_ESTIMATED)
#define MOST_TRIALS 20
/* The share of the error after which one more Newton step is enough. */
#define SETTLED ((real)1e-4)
/* A share so small is not worth moving a state for. */
#define SLIGHT ((real)1e-3)

/* A shift of the input and of the state's coordinates, and what it does to a sample's motion. */
typedef struct {
    real effect[CTL_NX], shift[SHIFTS];
} direction;

/* Orthogonal under `inner`. */
typedef struct {
    direction rows[NU + CTL_NX];
    real squares[NU + CTL_NX];
    real ridge[NU]; /* which shares a shift between inputs that do the same */
    int count;
} basis;

INLINE real sum_of_products(const real *a, const real *b) {
    real sum = 0;
    for (int i = 0; i < CTL_NX; ++i) {
        sum += a[i] * b[i];
    }
    return sum;
}

static real inner(const basis *b, const direction *one, const direction *other) {
    real sum = sum_of_products(one->effect, other->effect);
    for (int i = 0; i < NU; ++i) {
        sum += b->ridge[i] * one->shift[i] * other->shift[i];
    }
    return sum;
}

static void take_out(const basis *b, int row, direction *d) {
    const direction *own = &b->rows[row];
    const real share = inner(b, own, d) / b->squares[row];
    for (int i = 0; i < CTL_NX; ++i) {
        d->effect[i] -= share * own->effect[i];
    }
    for (int i = 0; i < SHIFTS; ++i) {
        d->shift[i] -= share * own->shift[i];
    }
}

/* Use `d` against the error, if the square of what it adds to the others is above `least`. */
static void offer(basis *b, direction *d, real least, direction *error) {
    for (int row = 0; row < b->count; ++row) {
        take_out(b, row, d);
    }
    const real square = inner(b, d, d);
    if (square > least && b->count < NU + CTL_NX) {
        b->rows[b->count] = *d;
        b->squares[b->count] = square;
        take_out(b, b->count++, error);
    }
}

void ctl_shift_state(const real *x, const real *shift, real *shifted) {
    real z[VALUES] = {0}, change[CTL_NE] = {0};
    memcpy(z, x, CTL_NX * sizeof *x);
    memcpy(change, shift, (CTL_NE - CTL_ESTIMATED) * sizeof *shift);
    ctl_move_by(z, change);
    memcpy(shifted, z, CTL_NX * sizeof *x);
}

/* The slope of x by one of its coordinates. */
static void tangent(const real *x, int c, real *slope) {
    memset(slope, 0, CTL_NX * sizeof *slope);
    const int at = coordinates[c].value;
    for (int i = 0; ATTITUDES > 0 && coordinates[c].axis >= 0 && i < 4; ++i) {
        slope[at + i] = TURNED(&x[at], coordinates[c].axis, i) / 2;
    }
    if (coordinates[c].axis < 0) {
        slope[at] = 1;
    }
}

static direction along(const real *x, real (*A)[CTL_NX], int c) {
    direction d = {{0}, {0}};
    real slope[CTL_NX];
    tangent(x, c, slope);
    for (int i = 0; i < CTL_NX; ++i) {
        d.effect[i] = sum_of_products(A[i], slope) - slope[i];
    }
    d.shift[NU + c] = 1;
    return d;
}

/* So that each Newton step chooses the states afresh. A costly one may have served only while the
 * linearisation was poor, and would otherwise keep that offset. */
static void take_back(const real *x, real (*A)[CTL_NX], const real *of_state, direction *error) {
    for (int c = 0; c < SHIFTS - NU; ++c) {
        if (of_state[c] != 0) {
            const direction d = along(x, A, c);
            for (int i = 0; i < CTL_NX; ++i) {
                error->effect[i] -= of_state[c] * d.effect[i];
            }
            error->shift[NU + c] = -of_state[c];
        }
    }
}

/* Brings the error's effect to zero or within `allowed`, which is a square. Its shift is then a
 * Newton step. True if that moves the state. */
static bool cancel(const real *x, real (*A)[CTL_NX], real (*B)[NU], real allowed,
                   direction *error) {
    basis b;
    b.count = 0;
    memset(b.ridge, 0, sizeof b.ridge);
    for (int j = 0; j < NU; ++j) {
        direction d = {{0}, {0}};
        for (int i = 0; i < CTL_NX; ++i) {
            d.effect[i] = B[i][j];
        }
        d.shift[j] = 1;
        b.ridge[j] = BY_PRECISION(1e-12, 1e-7) * sum_of_products(d.effect, d.effect);
        offer(&b, &d, 0, error);
    }
    int n = 0;
    for (; n < SHIFTS - NU && sum_of_products(error->effect, error->effect) > allowed; ++n) {
        direction d = along(x, A, cheapest_first[n]);
        const real own = SLIGHT * SLIGHT * sum_of_products(d.effect, d.effect);
        offer(&b, &d, at_least(own, 256 * ROUND_OFF * ROUND_OFF), error);
    }
    return n > 0;
}

static void add(const real *step, real share, real *of_input, real *of_state) {
    for (int i = 0; i < SHIFTS; ++i) {
        *(i < NU ? &of_input[i] : &of_state[i - NU]) += share * step[i];
    }
}

/* Newton's method, with a step halved for as long as it makes the error worse. */
bool ctl_find_target(ctl_workspace *workspace, const real *x_ref, const real *u_ref,
                     const real *wanted, real *of_input, real *of_state) {
    const qp_problem *limits = &nlp_of(workspace)->qp.problem;
    real step[SHIFTS] = {0}, first = 0, last = 0; /* the last two are squares of the error */
    bool moved = false;
    for (int n = 0; n < MOST_TRIALS && (n == 0 || moved || !INPUT_AFFINE); ++n) {
        real x[CTL_NX], u[NU], next[CTL_NX], A[CTL_NX][CTL_NX], B[CTL_NX][NU];
        memcpy(x, x_ref, sizeof x);
        if (moved) {
            ctl_shift_state(x_ref, of_state, x);
        }
        for (int i = 0; i < NU; ++i) {
            u[i] = u_ref[i] + of_input[i];
            if (n > 0 && !INPUT_AFFINE) { /* past its limits, a saturating input would run away */
                const real excess = u[i] - within_limits(limits, 0, U0 + i, u[i]);
                u[i] -= excess, of_input[i] -= excess, step[i] -= excess;
            }
        }
        ctl_solver_predict(workspace, x, u, next, A[0], B[0]);
        direction error = {{0}, {0}};
        for (int i = 0; i < CTL_NX; ++i) {
            error.effect[i] = (next[i] - wanted[i]) - (x[i] - x_ref[i]);
        }
        const real square = sum_of_products(error.effect, error.effect);
        const real rounding = ROUND_OFF * ROUND_OFF * sum_of_products(next, next);
        first = n == 0 ? square : first;
        const bool done = square <= SETTLED * SETTLED * first + rounding ||
                          absolute(square - last) <= SETTLED * last;
        if (n > 0 && !(isfinite(square) && (done || square < last))) {
            for (int i = 0; i < SHIFTS; ++i) {
                step[i] /= 2;
            }
            add(step, -1, of_input, of_state);
            continue;
        }
        take_back(x, A, of_state, &error);
        const bool moves =
            cancel(x, A, B, rounding + (moved ? 0 : SLIGHT * SLIGHT * first), &error);
        if (!all_finite(error.shift, SHIFTS)) {
            break;
        }
        memcpy(step, error.shift, sizeof step);
        add(step, 1, of_input, of_state);
        moved |= moves;
        last = square;
        if (done) {
            break;
        }
    }
    return moved;
}
