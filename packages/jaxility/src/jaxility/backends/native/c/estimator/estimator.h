/* What the estimator's three parts share. Each is compiled with sizes of its own, and so has its
 * own place in the workspace:
 *
 *     estimator_model.c      the motion and the sensors, on a second copy of the integrator;
 *     filter*.c              the filter, and for MHE its window on a second copy of the QP;
 *     estimator_coupling.c   what passes to and from the controller, or else estimator_alone.c.
 *
 * An estimate's VALUES are the state and then the estimated parameters. Its error has CTL_NE
 * coordinates: one for each of those, but three for a quaternion, which are a turn in its own axes.
 * The KNOWN values are the input, and the other parameters that the model reads.
 */
#ifndef ESTIMATOR_H
#define ESTIMATOR_H

#include <stdbool.h>

#include "../include/controller.h"

#define VALUES (CTL_NX + CTL_ESTIMATED)
/* The length of a row of CTL_NE coordinates, which is padded with zeros to whole vectors. */
#define ROW ((CTL_NE + VECTOR_LENGTH - 1) / VECTOR_LENGTH * VECTOR_LENGTH)

#include "estimator_config.h"

/* Entry i of q times the unit quaternion of an axis: twice the slope of q by a turn about that. */
static const signed char turning_signs[3][4] = {{-1, 1, 1, -1}, {-1, -1, 1, 1}, {-1, 1, -1, 1}};
#define TURNED(q, axis, i) ((ctl_real)turning_signs[axis][i] * (q)[(i) ^ ((axis) + 1)])

typedef struct {
    const ctl_real *z, *known;
} model_point;

/* The next values, and their error's slopes by this one's. */
typedef struct {
    ctl_real A[ROW][ROW], z[(VALUES + VECTOR_LENGTH - 1) / VECTOR_LENGTH * VECTOR_LENGTH];
} motion;

/* What the sensors should say, and its slopes. */
typedef struct {
    ctl_real H[CTL_NY][ROW], y[(CTL_NY + VECTOR_LENGTH - 1) / VECTOR_LENGTH * VECTOR_LENGTH];
} reading;

/* estimator_model.c. It takes up to BATCH_OF_POINTS points at once. */
void ctl_find_motions(ctl_workspace *workspace, const model_point *at, int count, motion *found);
void ctl_find_readings(ctl_workspace *workspace, const model_point *at, int count, reading *found);
ctl_real *ctl_shared_by_model(ctl_workspace *workspace);

/* filter.c: z, by a change in its coordinates. */
void ctl_move_by(ctl_real *z, const ctl_real *change);

/* filter_interface.c. The first is for a zeroed workspace. */
void ctl_start_estimator(ctl_workspace *workspace);
void ctl_reset_estimator(ctl_workspace *workspace);
/* The whole parameters that lie in this part of all CTL_NP. They count from the next sample on. */
void ctl_tell_parameters(ctl_workspace *workspace, const ctl_real *values, int offset, int count);
/* The input that acts until the next sample. */
void ctl_tell_input(ctl_workspace *workspace, const ctl_real *u);
/* The values for this sample's step, or NULL if they have diverged. A step that no measurement came
 * for counts as a sample with nothing measured, once the estimator is in use or is now `needed`. */
const ctl_real *ctl_take_estimate(ctl_workspace *workspace, bool needed);
/* The same, where no sample passes. */
const ctl_real *ctl_sound_estimate(const ctl_workspace *workspace);

/* estimator_target.c. The second adds to the shifts of the references, so that the controller's
 * model moves from there as it should to `wanted`. True if it has shifted the state. */
void ctl_shift_state(const ctl_real *x, const ctl_real *shift, ctl_real *shifted);
bool ctl_find_target(ctl_workspace *workspace, const ctl_real *x_ref, const ctl_real *u_ref,
                     const ctl_real *wanted, ctl_real *of_input, ctl_real *of_state);

/* estimator_coupling.c or estimator_alone.c */
bool ctl_is_initialised(const ctl_workspace *workspace);
void ctl_estimate_has_changed(ctl_workspace *workspace);

#endif
