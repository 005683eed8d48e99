/* A level's Hessian within what is still free, its Cholesky factor, and solves with that. */
#include "hqp.h"

/* The cost is the sum of  weight (gradient . t)^2 / 2 + pull (gradient . t)  over these. */
typedef struct {
    const real *gradient;
    real weight, pull;
} term;

/* A row of one variable joins that variable's damping. Returns how many terms there are. */
static int gather_terms(hqp_work *w, const subspace *s, const hqp_problem *p, const level *l,
                        term *terms) {
    int count = VARIABLES;
    for (int i = 0; i < VARIABLES; ++i) {
        const real damping = l->damping[i >= LEADING_VARIABLES];
        const real pull = damping * (s->point[i] - p->centre[i]);
        terms[i] = (term){s->basis[i].at, damping + s->reluctance[i], pull};
    }
    for (int row = l->first; row < l->end; ++row) {
        const real weight = p->weights[row], pull = weight * row_value(p, row, s->point);
        const int e = row_start[row];
        if (row_start[row + 1] == e + 1) {
            terms[row_column[e]].weight += weight * p->entries[e] * p->entries[e];
            terms[row_column[e]].pull += pull * p->entries[e];
        } else if (weight > 0) {
            real *gradient = w->projected[count - VARIABLES].at;
            project(s, p, row, gradient);
            terms[count++] = (term){gradient, weight, pull};
        }
    }
    return count;
}

static void hessian_tile(hqp_work *w, const term *terms, int count, int top, int left) {
    vec sums[TILE][TILE_VECTORS] = {0};
    DO_NOT_UNROLL
    for (const term *t = terms; t < terms + count; ++t) {
        UNROLL
        for (int v = 0; v < TILE_VECTORS; ++v) {
            const vec weighted = t->weight * load(&t->gradient[left + v * LANES]);
            UNROLL
            for (int i = 0; i < TILE; ++i) {
                sums[i][v] += t->gradient[top + i] * weighted;
            }
        }
    }
    UNROLL
    for (int i = 0; i < TILE; ++i) {
        memcpy(&w->R[top + i].at[left], sums[i], sizeof sums[i]);
    }
}

/* In place, by rows. The diagonal is kept apart, and each row is zero up to it within its tile. */
static void factor(hqp_work *w, int size) {
    for (int j = 0; j < size; ++j) {
        real *own = w->R[j].at, inverse = 0;
        for (int tile = j / TILE * TILE; tile < size; tile += TILE) {
            vec sums[TILE_VECTORS];
            memcpy(sums, &own[tile], sizeof sums);
            DO_NOT_UNROLL
            for (int k = 0; k < j; ++k) {
                UNROLL
                for (int v = 0; v < TILE_VECTORS; ++v) {
                    sums[v] -= w->R[k].at[j] * load(&w->R[k].at[tile + v * LANES]);
                }
            }
            if (tile <= j) {
                memcpy(&own[tile], sums, sizeof sums);
                w->inverse_diagonal[j] = inverse = 1 / LIBM(sqrt)(own[j]);
            }
            UNROLL
            for (int v = 0; v < TILE_VECTORS; ++v) {
                const int at = tile + v * LANES;
                store(&own[at], WHERE(lane_numbers() > (real)(j - at), sums[v] * inverse));
            }
        }
    }
}

void ctl_factor_level(hqp_work *w, const subspace *s, const hqp_problem *p, const level *l,
                      real *y) {
    term terms[VARIABLES + MOST_LEVEL_ROWS];
    const int count = gather_terms(w, s, p, l, terms);
    for (int top = 0; top < s->size; top += TILE) {
        vec sums[TILE_VECTORS] = {0};
        for (const term *t = terms; t < terms + count; ++t) {
            UNROLL
            for (int v = 0; v < TILE_VECTORS; ++v) {
                sums[v] -= t->pull * load(&t->gradient[top + v * LANES]);
            }
        }
        memcpy(&y[top], sums, sizeof sums);
        for (int left = top; left < s->size; left += TILE) {
            hessian_tile(w, terms, count, top, left);
        }
    }
    factor(w, s->size);
    ctl_whiten(w, s->size, y);
}

void ctl_whiten(const hqp_work *w, int size, real *gradient) {
    real solved[WIDTH];
    for (int j = 0; j < size; ++j) {
        const int tile = j / TILE * TILE;
        solved[j] = gradient[j] * w->inverse_diagonal[j];
        add_multiple(&gradient[tile], -solved[j], &w->R[j].at[tile], size - tile);
    }
    memcpy(gradient, solved, (size_t)size * sizeof(real));
}

void ctl_point_at(const hqp_work *w, const subspace *s, const real *y, real *z) {
    dense_row t;
    memcpy(t.at, y, sizeof t.at);
    for (int j = s->size - 1; j >= 0; --j) {
        const real own = t.at[j] *= w->inverse_diagonal[j];
        DO_NOT_UNROLL
        for (int i = j - 1; i >= 0; --i) {
            t.at[i] -= w->R[i].at[j] * own;
        }
    }
    for (int i = 0; i < VARIABLES; ++i) {
        z[i] = s->point[i] + dot(s->basis[i].at, t.at, s->size);
    }
}
