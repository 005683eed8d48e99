/* The chain rule through an explicit substep, as loops: as straight-line code, a large model's would
 * overflow the cache. Here a vector lies along a row of sensitivities, so that one stage's fit in
 * the cache and need no transposing for the QP. */
#include "integrator.h"

#if LOOPED_CHAIN
/* So many vectors of a row are summed at once, for CHAIN_LANES stages. */
#define BLOCK ((ZV - 1) / ((ZV - 1) / CHAIN_SUMS + 1) + 1)

#define FOR_BLOCK(lane, b)                                                                         \
    UNROLL                                                                                         \
    for (int lane = 0; lane < CHAIN_LANES; ++lane)                                                 \
        UNROLL                                                                                     \
    for (int b = 0; b < BLOCK; ++b)

typedef struct {
    const vec *jacobian;
    const sensitivities *at; /* of the point where it was taken; NULL stands for the identity */
    sensitivities *start, *to;
    vec step; /* how far the slope moves `to` */
    int lane; /* the first of CHAIN_LANES */
} move;

/* What row i of the substep's end has from its start and from all but the last slope. */
INLINE vec so_far(const model_work *w, move m, vec h, int lane, int i, int j) {
    const vec start = load(&m.start[lane][i][j]);
    vec sum = DISCRETE ? (1 - LANE(h, m.lane + lane)) * start : start;
    UNROLL
    for (int index = 0; index + 1 < SLOPES; ++index) {
        sum += share[index] / reach[index] * (load(&w->moved[index][lane][i][j]) - start);
    }
    (void)h;
    return sum;
}

INLINE void move_row(model_work *w, move m, vec h, int i, bool last) {
    const real *J = (const real *)m.jacobian + m.lane;
    const int products = m.at ? jacobian_inputs[i] : jacobian_start[i];
    for (int block = 0; block < ZV; block += BLOCK) {
        const int first = LESSER(block, ZV - BLOCK) * LANES;
        vec sums[CHAIN_LANES][BLOCK] = {0};
        DO_NOT_UNROLL
        for (int e = jacobian_start[i]; e < products; ++e) {
            FOR_BLOCK(lane, b) {
                sums[lane][b] += J[e * LANES + lane] * load(&m.at[lane][jacobian_column[e]][first + b * LANES]);
            }
        }
        FOR_BLOCK(lane, b) {
            const int j = first + b * LANES;
            const vec base = last ? so_far(w, m, h, lane, i, j) : load(&m.start[lane][i][j]);
            store(&m.to[lane][i][j], base + LANE(m.step, m.lane + lane) * sums[lane][b]);
        }
    }
    for (int e = products; e < jacobian_start[i + 1]; ++e) {
        UNROLL
        for (int lane = 0; lane < CHAIN_LANES; ++lane) {
            m.to[lane][i][slot(in_stage(jacobian_column[e]))] += LANE(m.step, m.lane + lane) * J[e * LANES + lane];
        }
    }
}

void ctl_chain(model_work *w, int substep, const vec *step) {
    const vec h = *step;
    for (int first = 0; first < LANES; first += CHAIN_LANES) {
        sensitivities *start = &w->slopes[first];
        for (int n = 0; substep == 0 && n < CHAIN_LANES * MODEL_STATES; ++n) {
            real *row = start[n / MODEL_STATES][n % MODEL_STATES];
            block_zero(row, NZ);
            row[n % MODEL_STATES] = 1;
        }
        move m = {w->jacobians, substep ? (const sensitivities *)start : NULL, start, w->moved[0], h, first};
        for (int index = 0; index + 1 < SLOPES; ++index) {
            m.step = reach[index] * h;
            for (int i = 0; i < MODEL_STATES; ++i) {
                move_row(w, m, h, i, false);
            }
            m.at = (const sensitivities *)m.to;
            m.to += CHAIN_LANES;
            m.jacobian += JACOBIAN_ENTRIES;
        }
        m.step = share[SLOPES - 1] * h;
        for (int i = 0; i < MODEL_STATES; ++i) {
            move_row(w, m, h, i, true);
        }
        for (int n = 0; n < CHAIN_LANES * MODEL_STATES * NZ; n += LANES) {
            store((real *)start + n, load((const real *)m.to + n));
            FORGET_MEMORY();
        }
    }
}
#endif
