/* Objectives, settings by stage, a delay, guesses, budgets and results, for the sanitisers. */
#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "economic.h"

enum { N = ECONOMIC_HORIZON, NX = ECONOMIC_NX, NU = ECONOMIC_NU, BAD = ECONOMIC_BAD_ARGUMENT };

/* The linker sends the solver's recursions through here. */
static int factorisations;
bool __real_economic_riccati_backward(void *, const void *, int, int, int);
bool __wrap_economic_riccati_backward(void *qp, const void *cost, int mode, int reduced,
                                      int factored) {
    factorisations += factored >= 0;
    return __real_economic_riccati_backward(qp, cost, mode, reduced, factored);
}

static void check_refusals(economic_workspace *w) {
    static economic_workspace before;
    const double low[NX] = {-1, -1, -1}, high[NX] = {1, 1, 1}, R[NU * NU] = {1, 0, 0, 1}, one = 1;
    double inputs[N][NU] = {{0}}, K[NU * NX];
    inputs[N - 1][NU - 1] = NAN;
    memcpy(&before, w, sizeof before);
    assert(economic_set_state_bounds_at(w, N + 1, low, high) == BAD);
    assert(economic_set_input_bounds_at(w, N, low, high) == BAD);
    assert(economic_set_constraint_bounds_at(w, -2, low, high) == BAD);
    assert(economic_set_state_bounds_at(w, 1, high, low) == BAD);
    assert(economic_set_weights_at(w, N, NULL, R) == BAD);
    assert(economic_set_cost_weights_at(w, N, ECONOMIC_COST_PROFIT, &one) == BAD);
    assert(economic_set_cost_weights_at(w, 0, ECONOMIC_COST_PRIZE, &one) == BAD);
    assert(economic_set_cost_weights(w, ECONOMIC_COST_PRIZE, NULL, &one) == BAD);
    assert(economic_set_plan(w, NULL, NULL) == BAD && economic_set_plan(w, NULL, *inputs) == BAD);
    assert(economic_set_budget(w, 0, 1) == BAD);
    assert(economic_get_gain(w, K) == BAD && economic_get_residual(w, K) == BAD);
    assert(economic_get_multipliers(w, 0, K, NULL, NULL, NULL) == BAD);
    assert(!memcmp(&before, w, sizeof before));
}

int main(void) {
    static economic_workspace w;
    assert(!economic_init(&w));
    check_refusals(&w);
    assert(fabs(economic_stage_time(N) - 1.2) < 1e-12);

    double x[NX] = {0.1, 0, 0.2}, u[NU], K[NU * NX], y[NX + NU + ECONOMIC_NH + NX], residual;
    int most = 0, sqp, qp;
    for (int k = 0; k < 40; ++k) {
        const double price = k % 5 - 3, low[NX] = {-9, -INFINITY, -9},
                     high[NX] = {0.4, 9, k % 7 - 1};
        const double inputs[N][NU] = {{2, -2}, {-2, 2}, {1e6, 0}};
        assert(!economic_set_cost_weights_at(&w, k % N, ECONOMIC_COST_PROFIT, &price));
        assert(!economic_set_state_bounds_at(&w, k % (N + 1), low, high));
        assert(k % 9 || !economic_set_plan(&w, NULL, *inputs));
        factorisations = 0;
        assert(economic_step(&w, x, u) <= ECONOMIC_VIOLATED &&
               !economic_get_iterations(&w, &sqp, &qp));
        assert(sqp <= ECONOMIC_MOST_ITERATIONS && qp <= ECONOMIC_MOST_QP_ITERATIONS);
        most = factorisations > most ? factorisations : most;
        assert(!economic_get_gain(&w, K) && !economic_get_residual(&w, &residual));
        assert(!economic_get_multipliers(&w, k % (N + 1), y, y + NX, y + NX + NU,
                                         y + NX + NU + ECONOMIC_NH));
        assert(isfinite(K[0] + residual + y[0]) && !economic_predict(&w, x, u, x, NULL, NULL));
        economic_prepare(&w);
        assert(economic_get_gain(&w, K) == BAD);
    }
    return !(ECONOMIC_MOST_QP_ITERATIONS < most && most <= ECONOMIC_MOST_FACTORISATIONS);
}
