/* The motion and the sensors, with a point in each lane and slopes in the error's coordinates. */
#include "estimator_model.h"

#include "../kernels/elementary.h"

typedef char
    the_model_fits_its_place[sizeof(estimator_model) <= CTL_WORKSPACE_SIZE - CTL_MODEL_OFFSET ? 1
                                                                                              : -1];

INLINE estimator_model *model_of(ctl_workspace *workspace) {
    return (estimator_model *)((char *)workspace + CTL_MODEL_OFFSET);
}

real *ctl_shared_by_model(ctl_workspace *workspace) {
    return (real *)model_of(workspace)->work.scratch;
}

typedef struct {
    vec z[NX + NU], known[KNOWN];
} arguments;

/* Spare lanes repeat the last point. */
INLINE void gather_points(const model_point *at, int count, arguments *to) {
    to->z[NX] = splat(0); /* the integrator has an input even if nothing is estimated */
    UNROLL_ROWS
    for (int i = 0; i < VALUES + KNOWN; ++i) {
        vec lanes = {0};
        UNROLL
        for (int lane = 0; lane < LANES; ++lane) {
            const model_point *point = &at[LESSER(lane, count - 1)];
            LANE(lanes, lane) = i < VALUES ? point->z[i] : point->known[i - VALUES];
        }
        *(i < VALUES ? &to->z[i] : &to->known[i - VALUES]) = lanes;
    }
}

/* One result's slopes by the error of z, from those by z itself, which lie at these places. */
INLINE void by_error(const vec *slopes, const int *places, const vec *z, vec *row) {
    UNROLL_SMALL
    for (int c = 0; c < CTL_NE; ++c) {
        const int j = coordinates[c].value, axis = coordinates[c].axis;
        if (ATTITUDES == 0 || axis < 0) {
            row[c] = entry_at(slopes, places[slot(j)]);
            continue;
        }
        vec sum = EMPTY_SUM;
        UNROLL
        for (int i = 0; i < 4; ++i) {
            if (places[j + i] != ALWAYS_ZERO) {
                sum += entry_at(slopes, places[j + i]) * TURNED(&z[j], axis, i);
            }
        }
        row[c] = sum / 2;
    }
}

/* The three rows of the attitude that starts at `j`, which is also brought back to unit length. */
INLINE void turn_rows(const vec *slopes, const vec *z, int j, vec *q, by_stage to, int first) {
    vec rows[4][CTL_NE], row[CTL_NE];
    const vec inverse = 1 / map1(LIBM(sqrt), q[0] * q[0] + q[1] * q[1] + q[2] * q[2] + q[3] * q[3]);
    UNROLL
    for (int i = 0; i < 4; ++i) {
        by_error(slopes, slope_places[j + i], z, rows[i]);
        q[i] *= inverse;
    }
    UNROLL
    for (int axis = 0; axis < 3; ++axis) {
        vec shares[4];
        UNROLL
        for (int i = 0; i < 4; ++i) {
            shares[i] = 2 * inverse * TURNED(q, axis, i);
        }
        for (int c = 0; c < CTL_NE; ++c) {
            row[c] = shares[0] * rows[0][c] + shares[1] * rows[1][c] + shares[2] * rows[2][c] +
                     shares[3] * rows[3][c];
        }
        scatter(row, CTL_NE, to, (first + axis) * ROW);
    }
}

void ctl_find_motions(ctl_workspace *workspace, const model_point *at, int count, motion *found) {
    model_work *w = &model_of(workspace)->work;
    count = BATCH_OF_POINTS > 1 ? count : 1;
    arguments given;
    vec next[NX + NU], row[CTL_NE];
    gather_points(at, count, &given);
    ctl_integrate(w, ONE_SAMPLE, false, given.z, given.known, next, true);
    memcpy(&next[NX], &given.z[NX], NU * sizeof(vec));

    const by_stage to = {found->A[0], sizeof *found, count};
    UNROLL_ROWS
    for (int c = 0; c < CTL_NE - CTL_ESTIMATED; ++c) {
        const int j = coordinates[c].value;
        if (ATTITUDES == 0 || coordinates[c].axis < 0) {
            by_error(slopes_in(w), slope_places[j], given.z, row);
            scatter(row, CTL_NE, to, c * ROW);
        } else if (coordinates[c].axis == 0) {
            turn_rows(slopes_in(w), given.z, j, &next[j], to, c);
        }
    }
    for (int lane = 0; lane < count; ++lane) {
        for (int c = CTL_NE - CTL_ESTIMATED; c < CTL_NE; ++c) {
            found[lane].A[c][c] = 1;
        }
    }
    scatter(next, VALUES, (by_stage){found->z, sizeof *found, count}, 0);
}

void ctl_find_readings(ctl_workspace *workspace, const model_point *at, int count, reading *found) {
    estimator_model *m = model_of(workspace);
    count = BATCH_OF_POINTS > 1 ? count : 1;
    arguments given;
    vec row[CTL_NE];
    gather_points(at, count, &given);
    ctl_model_sensor(given.z, &given.z[NX], given.known, m->measured, m->work.scratch);
    UNROLL_ROWS
    for (int r = 0; r < CTL_NY; ++r) {
        by_error(&m->measured[CTL_NY], sensor_places[r], given.z, row);
        scatter(row, CTL_NE, (by_stage){found->H[0], sizeof *found, count}, r * ROW);
    }
    scatter(m->measured, CTL_NY, (by_stage){found->y, sizeof *found, count}, 0);
}
