/* A floating base under a schedule of contacts. The schedule comes a stage nearer with each sample,
 * and a plan that stayed behind would be linearised with a standing leg's torques on a free one. */
#include "steps.h"

#if SHIFTED
/* Whether a foot lifts or lands at the last stage. Those are the only parameters of such a model.
 */
static bool contact_changes(const nlp_solver *nlp) {
    const int now = HORIZON - 1, before = now > 0 ? now - 1 : 0;
    bool changes = false;
    for (int i = 0; OUTPUTS && i < MODEL_PARAMETERS; ++i) {
        changes |= LANE(nlp->problem.parameters[now / LANES][i], now % LANES) !=
                   LANE(nlp->problem.parameters[before / LANES][i], before % LANES);
    }
    return changes;
}

void ctl_catch_up(nlp_solver *nlp) {
    nlp_work *work = &nlp->work;
    qp_stage *stages = nlp->qp.problem.stages;
    const int count = work->behind && work->warm ? short_stages() : 0;
    for (int k = 0; k < count; ++k) {
        memcpy(stages[k].z, stages[k + 1].z, U0 * sizeof(real));
        for (int input = 0; input < NU; ++input) {
            stages[k].z[U0 + input] = bounded_input(nlp, k, stages[k + 1].z, input);
        }
#if SECANT
        memcpy(work->secant.diagonal[k], work->secant.diagonal[k + 1], NZ * sizeof(real));
        work->secant.pressed[k] = work->secant.pressed[k + 1];
#endif
    }
    if (count > 0 && count == HORIZON - 1) {
        memcpy(stages[count].z, stages[HORIZON].z, U0 * sizeof(real));
        for (int input = 0; input < NU && contact_changes(nlp); ++input) {
            const real *reference = nlp->problem.reference[count];
            stages[count].z[U0 + input] = bounded_input(nlp, count, reference, input);
        }
    }
    work->prepared &= count == 0;
    work->behind = false;
}

/* A step is along the tangent of each attitude, and this brings it back to the unit sphere. */
void ctl_retract(nlp_solver *nlp) {
    for (int k = 1; k <= HORIZON; ++k) {
        real *q = &nlp->qp.problem.stages[k].z[ATTITUDE];
        const real length = LIBM(sqrt)(q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3]);
        for (int i = 0; length > 0 && i < 4; ++i) {
            q[i] /= length;
        }
    }
}
#endif
