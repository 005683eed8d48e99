/* The cost and the constraints. With TERMS there is generated code for the constraints, and with
 * STAGE_HESSIANS for the cost too. Otherwise that is a fixed quadratic. */
#include "integrator.h"

/* The plan moved this far along the QP's solution. */
void ctl_set_trial(nlp_solver *nlp, real length) {
    for (int k = 0; k <= HORIZON; ++k) {
        UNROLL_SMALL
        for (int j = 0; j < SLOTS; j += LANES) {
            const vec z = load(&plan(nlp, k)[j]), step = load(&nlp->qp.solution.step[k][j]);
            store(&nlp->work.trial.z[k][j], length > 0 ? z + length * step : z);
        }
    }
}

/* Onto a caller's Jacobian, which starts as zeros. It has no padding and no column for the last
 * input. */
INLINE void put_derivative(real *jacobian, int row, int j, real value) {
    if (jacobian && (j < MODEL_STATES || (j >= U0 && j < U0 + NU))) {
        jacobian[row * (MODEL_STATES + NU) + (j < U0 ? j : j - U0 + MODEL_STATES)] += value;
    }
}

#if !STAGE_HESSIANS
/* Stage k's cost at z, and its gradient. */
INLINE real track(const nlp_solver *nlp, int k, const real *z, real *gradient) {
    const real *reference = nlp->problem.reference[k];
    real error[NZ];
    UNROLL_SMALL
    for (int j = 0; j < NZ; j += LANES) {
        store(&error[j], load(&z[j]) - load(&reference[j]));
    }
    /* A quaternion is tracked to the nearer of its reference's two signs. */
    for (const int *at = tracked_quaternions; at < tracked_quaternions + TRACKED_QUATERNIONS;
         ++at) {
        const real *q = &z[*at], *r = &reference[*at];
        const bool opposed = q[0] * r[0] + q[1] * r[1] + q[2] * r[2] + q[3] * r[3] < 0;
        for (int i = 0; opposed && i < 4; ++i) {
            error[*at + i] = q[i] + r[i];
        }
    }
    times_hessian(&nlp->qp.problem, k, error, gradient);
    return block_dot(error, gradient, NZ) / 2;
}

#endif

#if TERMS
enum { COST, ROWS, GRADIENT = ROWS + NH, HESSIAN = GRADIENT + STAGE_HESSIANS * (NX + NU) };
enum { ROW_JACOBIAN = HESSIAN + HESSIAN_ENTRIES };

/* The last stage borrows the input before it, so that no term sees a value that is not real. */
INLINE void gather_stages(const real *points, size_t stride, int first, vec *z) {
    const real *rows[2][LANES];
    UNROLL
    for (int lane = 0; lane < LANES; ++lane) {
        for (int inputs = 0; inputs < 2; ++inputs) {
            const size_t k = (size_t)LESSER(first + lane, HORIZON - inputs);
            rows[inputs][lane] = (const real *)((const char *)points + k * stride);
        }
    }
    gather(rows[0], 0, NX, z);
    gather(rows[1], U0, NU, z + NX);
}

/* Fill the outputs for stage k and those in its vector, at the plan or else at the trial point.
 * The last stage has its own weights. */
static void evaluate(nlp_solver *nlp, int k, bool at_plan, bool derivatives) {
    vec variables[NX + NU], reference[NX + NU];
    gather_stages(at_plan ? plan(nlp, 0) : nlp->work.trial.z[0],
                  at_plan ? sizeof(qp_stage) : sizeof(qp_vector), k - k % LANES, variables);
    gather_stages(nlp->problem.reference[0], sizeof nlp->problem.reference[0], k - k % LANES,
                  reference);
    const vec *p = nlp->problem.parameters[k / LANES];
#if STAGE_HESSIANS
    const int group = BY_STAGE ? k / LANES * nlp->qp.problem.uneven_weights : 0;
    const weight *weights = nlp->problem.weights[k < HORIZON ? group : WEIGHT_GROUPS];
#else
    const weight *weights = NULL;
#endif
#if EXACT_HESSIAN
    const vec *multipliers = nlp->work.multipliers[k / LANES];
#else
    const vec *multipliers = NULL;
#endif
    model_work *w = &nlp->work.model;
    const vec *z = OUTPUTS ? ctl_with_outputs(w, k, variables, p, derivatives) : variables;
    /* Two calls, since one through a pointer would leave a firmware's stack without a bound. */
    if (derivatives) {
        ctl_model_terms_jacobian(z, p, reference, weights, multipliers, w->outputs, w->scratch);
    } else {
        ctl_model_terms(z, p, reference, weights, w->outputs, w->scratch);
    }
}

INLINE bool starts_vector(int k) {
    return k % LANES == 0 || (STAGE_HESSIANS && k == HORIZON);
}

INLINE real output(const nlp_solver *nlp, int k, int index) {
    (void)k;
    return LANE(nlp->work.model.outputs[index], k % LANES);
}

INLINE bool applies(int row, int k) {
    return row_stages[row] == TERMINAL ? k == HORIZON
                                       : k != (row_stages[row] == STATE ? 0 : HORIZON);
}

/* From the outputs: the rows that apply, into z, and their Jacobian, but for any `dense` rows'. */
INLINE void read_rows(const nlp_solver *nlp, int k, real *z, real *C, bool dense) {
    for (int r = 0; r < NH; ++r) {
        const bool used = applies(r, k);
        z[NZ + r] = used ? output(nlp, k, ROWS + r) : 0;
        for (int e = row_start[r]; used && (dense || !is_dense(r)) && e < row_start[r + 1]; ++e) {
            C[e] = output(nlp, k, ROW_JACOBIAN + e);
        }
    }
}

/* Of stage k and the later ones in its vector. They are on the input, so the last has none. */
INLINE void read_dense_rows(nlp_solver *nlp, int k) {
    real(*C)[ROW_ENTRIES + 1] = nlp->qp.problem.C;
    for (int r = 0; DENSE_ROWS && k < HORIZON && r < NH; ++r) {
        if (is_dense(r)) {
            scatter(&nlp->work.model.outputs[ROW_JACOBIAN + row_start[r]], NZ,
                    (by_stage){C[k], sizeof C[k], intervals_from(k)}, row_start[r]);
        }
    }
}
#else
#define evaluate(...) ((void)0)
#define starts_vector(k) false
#define read_rows(...) ((void)0)
#define read_dense_rows(...) ((void)0)
#endif

/* Stage k's cost at z, which has been evaluated, and its gradient unless that is NULL. */
INLINE real stage_cost(const nlp_solver *nlp, int k, const real *z, real *gradient) {
#if STAGE_HESSIANS
    (void)z;
    for (int i = 0; gradient && i < (k < HORIZON ? NX + NU : NX); ++i) {
        gradient[slot(i)] = output(nlp, k, GRADIENT + i);
    }
    return output(nlp, k, COST);
#else
    real unwanted[NZ];
    return track(nlp, k, z, gradient ? gradient : unwanted);
#endif
}

#if STAGE_HESSIANS
/* Of stage k and the later ones in its vector. The last stage has no input. */
static void read_hessians(nlp_solver *nlp, int k) {
    qp_stage *here = &nlp->qp.problem.stages[k];
    const int lanes = k < HORIZON ? intervals_from(k) : 1;
    for (int lane = 0; INDEFINITE && lane < lanes; ++lane) { /* more is added, in other places */
        memset(here[lane].H, 0, sizeof here->H);
    }
    if (k < HORIZON) {
        scatter_rows(&nlp->work.model.outputs[HESSIAN], hessian_places, NX + NU,
                     (by_stage){(real *)here->H, sizeof *here, lanes});
        return;
    }
    for (int i = 0; i < NX; ++i) {
        for (int j = 0; j < NX; ++j) {
            here->H[i][j] =
                hessian_places[i][j] < 0 ? 0 : output(nlp, k, HESSIAN + hessian_places[i][j]);
        }
    }
}
#else
#define read_hessians(nlp, k) ((void)0)
#endif

bool ctl_linearise_objective(nlp_solver *nlp) {
    qp_problem *p = &nlp->qp.problem;
    vec zero = {0};
    for (int k = 0; k <= HORIZON; ++k) {
        if (starts_vector(k)) {
            evaluate(nlp, k, true, true);
            read_hessians(nlp, k);
            read_dense_rows(nlp, k);
        }
        const real cost = stage_cost(nlp, k, plan(nlp, k), p->cost[k].gradient);
        if (ITERATIONS > 1) {
            nlp->work.cost[k] = cost;
        }
        read_rows(nlp, k, p->stages[k].z, p->C[k], false);
        for (int j = 0; STAGE_HESSIANS && j < NZ; j += LANES) {
            zero += 0 * load(&p->cost[k].gradient[j]);
        }
        zero += (real) !(are_finite(&plan(nlp, k)[NZ], NH) && are_finite(p->C[k], ROW_ENTRIES));
    }
    return lane_sum(zero) == 0;
}

/* Of stage k alone, at z. The trial point must have been set. */
void ctl_linearise_terms(nlp_solver *nlp, int k, real *z, real *gradient, real *C) {
    (void)C;
    memcpy(nlp->work.trial.z[k], z, NZ * sizeof(real));
    evaluate(nlp, k, false, true);
    stage_cost(nlp, k, z, gradient);
    read_rows(nlp, k, z, C, true);
    memcpy(nlp->work.trial.z[k], plan(nlp, k), NZ * sizeof(real));
}

/* The cost of these stages at the trial point, whose rows are filled in. */
real ctl_evaluate_trial(nlp_solver *nlp, int first, int end) {
    real total = 0;
    for (int k = first; k < end; ++k) {
        if (k == first || starts_vector(k)) {
            evaluate(nlp, k, false, false);
        }
        const real cost = stage_cost(nlp, k, nlp->work.trial.z[k], NULL);
        total += cost;
#if CURVED && ITERATIONS > 1
        nlp->work.trial.cost[k] = cost;
#endif
#if TERMS
        for (int r = 0; r < NH; ++r) {
            nlp->work.trial.z[k][NZ + r] = output(nlp, k, ROWS + r);
        }
#endif
    }
    return total;
}

/* The first stage's cost and rows at z, and their derivatives that are not zero. */
void ctl_evaluate_once(nlp_solver *nlp, const real *z, real *values, real *jacobian) {
    for (int k = 0; TERMS && k < LANES && k <= HORIZON; ++k) {
        memcpy(nlp->work.trial.z[k], z, NZ * sizeof(real));
    }
    evaluate(nlp, 0, false, true);
    real gradient[NZ];
    values[0] = stage_cost(nlp, 0, z, gradient);
    for (int i = 0; i < NX + NU; ++i) {
        put_derivative(jacobian, 0, slot(i), gradient[slot(i)]);
    }
#if TERMS
    for (int r = 0; r < NH; ++r) {
        values[1 + r] = output(nlp, 0, ROWS + r);
        FOR_EACH_ENTRY(r, e) {
            put_derivative(jacobian, 1 + r, row_slot[e], output(nlp, 0, ROW_JACOBIAN + e));
        }
    }
#endif
}
