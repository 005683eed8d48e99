/* The last solution, as a plan of one sample whose constraints are the variables. */
#include "solver.h"

/* By this rotation vector, in the body's own axes. */
static void turn(real *q, const real *by) {
    const real angle = LIBM(sqrt)(by[0] * by[0] + by[1] * by[1] + by[2] * by[2]);
    const real scale = angle > 0 ? LIBM(sin)(angle / 2) / angle : 0, w = LIBM(cos)(angle / 2);
    const real x = scale * by[0], y = scale * by[1], z = scale * by[2];
    const real turned[] = {
        q[0] * w - q[1] * x - q[2] * y - q[3] * z, q[0] * x + q[1] * w + q[2] * z - q[3] * y,
        q[0] * y + q[2] * w + q[3] * x - q[1] * z, q[0] * z + q[3] * w + q[1] * y - q[2] * x};
    memcpy(q, turned, sizeof turned);
}

void ctl_solver_reference(const ctl_workspace *workspace, real *x_ref, real *u_ref) {
    memcpy(x_ref, solver_of(workspace)->x_ref, CTL_NX * sizeof(real));
    memcpy(u_ref, solver_of(workspace)->u_ref, CTL_NU * sizeof(real));
}

void ctl_solver_predicted_state(const ctl_workspace *workspace, int k, real *x) {
    const solver *s = solver_of(workspace);
    const real time = k * CTL_DT;
    real spin[3] = {0};
    memcpy(x, s->x, sizeof s->x);
    for (int i = 0; i < NV; ++i) {
        const real moved = time * (x[NQ + i] + time * s->z[i] / 2);
        x[NQ + i] += time * s->z[i];
        *(i >= BASE ? &x[NQ - NV + i] : i < 3 ? &x[i] : &spin[i - 3]) += moved;
    }
    if (BASE > 0) {
        turn(&x[3], spin);
    }
}

void ctl_solver_predicted_input(const ctl_workspace *workspace, int k, real *u) {
    (void)k;
    memcpy(u, solver_of(workspace)->u, CTL_NU * sizeof(real));
}

void ctl_solver_predicted_constraints(ctl_workspace *workspace, stages at, real *h) {
    for (int k = at.first; k < at.end; ++k, h += CTL_NH) {
        memcpy(h, solver_of(workspace)->z, CTL_NH * sizeof(real));
    }
}

real ctl_solver_cost(ctl_workspace *workspace) {
    return solver_of(workspace)->cost;
}

static real further(const solver *s, real so_far, int at, real value) {
    return at_least(so_far, at_least(s->lower[at] - value, value - s->upper[at]));
}

real ctl_solver_violation(ctl_workspace *workspace) {
    const solver *s = solver_of(workspace);
    real x[CTL_NX], worst = 0;
    ctl_solver_predicted_state(workspace, 1, x);
    for (int i = 0; i < CTL_NX; ++i) {
        worst = further(s, worst, ON_STATES + i, x[i]);
    }
    for (int i = 0; i < VARIABLES; ++i) {
        worst = is_absent(s, i) ? worst : further(s, worst, ON_ROWS + i, s->z[i]);
    }
    return worst;
}

effort ctl_solver_effort(const ctl_workspace *workspace) {
    return (effort){1, solver_of(workspace)->work.iterations, false};
}

static real *put(real *to, const real *from, int count) {
    memcpy(to, from, (size_t)count * sizeof(real));
    return to + count;
}

int ctl_evaluate_hierarchy(ctl_workspace *workspace, const real *x, real *values) {
    if (!front_of(workspace) || !x || !values) {
        return refusal(workspace);
    }
    solver *s = solver_of(workspace);
    const hqp_problem *p = &s->problem;
    evaluate_rows(s, x);
    memset(values, 0, ROWS * VARIABLES * sizeof(real));
    for (int row = 0; row < ROWS; ++row, values += VARIABLES) {
        for (int e = row_start[row]; e < row_start[row + 1]; ++e) {
            values[row_column[e]] = p->entries[e];
        }
    }
    values = put(put(put(values, p->offsets, ROWS), p->weights, ROWS), s->drifts, ROWS);
    put(put(values, p->centre, VARIABLES), s->dampings, LEVELS);
    return CTL_OK;
}

/* A cascade has no one set of multipliers, and it predicts nothing for another input. */
bool ctl_solver_multipliers(ctl_workspace *workspace, int k, real *of_limits, real *of_dynamics) {
    (void)workspace, (void)k, (void)of_limits, (void)of_dynamics;
    return false;
}

bool ctl_solver_residual(ctl_workspace *workspace, real *residual) {
    (void)workspace, (void)residual;
    return false;
}

bool ctl_solver_gain(ctl_workspace *workspace, real *gain) {
    (void)workspace, (void)gain;
    return false;
}

/* The front refuses these two for an INSTANTANEOUS build. */
void ctl_solver_predict(ctl_workspace *workspace, const real *x, const real *u, real *next, real *A,
                        real *B) {
    (void)workspace, (void)x, (void)u, (void)next, (void)A, (void)B;
}

void ctl_solver_evaluate(ctl_workspace *workspace, const real *x, const real *u, real *values,
                         real *jacobian) {
    (void)workspace, (void)x, (void)u, (void)values, (void)jacobian;
}
