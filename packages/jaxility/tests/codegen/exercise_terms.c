/* Costs, rate costs and every kind of constraint, for the sanitisers. */
#include <assert.h>
#include <math.h>

#include "robot_general.h"

int main(void) {
    robot_general_workspace w;
    double x[ROBOT_GENERAL_NX] = {0.9, -0.5, 0.2}, u[ROBOT_GENERAL_NU], h[1 + ROBOT_GENERAL_NH],
           violation;
    double slopes[(1 + ROBOT_GENERAL_NH) * (ROBOT_GENERAL_NX + ROBOT_GENERAL_NU)],
        p[ROBOT_GENERAL_NP] = {0.1, 1, 3, 3};
    const double l1[ROBOT_GENERAL_NH] = {5, INFINITY, 0, 2}, l2[ROBOT_GENERAL_NH] = {0, 0, 7, 2},
                 one = 1;

    assert(!robot_general_init(&w) && !robot_general_set_constraint_penalties(&w, l1, l2));
    assert(robot_general_set_cost_weights(&w, ROBOT_GENERAL_COST_EFFORT, &one, &one) ==
           ROBOT_GENERAL_BAD_ARGUMENT);
    assert(robot_general_set_cost_weights(&w, ROBOT_GENERAL_COSTS, &one, NULL) ==
           ROBOT_GENERAL_BAD_ARGUMENT);
    for (int k = 0; k <= ROBOT_GENERAL_HORIZON; ++k) {
        assert(!robot_general_set_parameters(&w, k, p));
        assert(!robot_general_step(&w, x, u));
        assert(!robot_general_get_predicted_constraints(&w, k, h));
        assert(!robot_general_get_violation(&w, &violation));
        assert(!robot_general_evaluate(&w, x, u, h, slopes));
        assert(!robot_general_predict(&w, x, u, x, NULL, NULL));
    }

    enum { N = ROBOT_GENERAL_HORIZON };
    double states[(N + 1) * ROBOT_GENERAL_NX], inputs[N * ROBOT_GENERAL_NU],
        rows[(N + 1) * ROBOT_GENERAL_NH], dynamics[N * ROBOT_GENERAL_NX];
    assert(!robot_general_get_plan_multipliers(&w, states, inputs, rows, dynamics));
    assert(!robot_general_get_plan_multipliers(&w, NULL, NULL, NULL, NULL));
    assert(!robot_general_get_plan(&w, states, inputs, rows));
    assert(!robot_general_get_plan(&w, NULL, NULL, NULL));
    assert(!robot_general_set_state_preview(&w, states));
    assert(!robot_general_set_input_preview(&w, inputs));
    assert(!robot_general_set_parameter_preview(&w, 0, states));
    return !isfinite(violation + h[0] + slopes[0]);
}
