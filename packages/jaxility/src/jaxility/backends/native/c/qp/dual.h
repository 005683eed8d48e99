/* What the parts of the dual method share. See dual.c. */
#ifndef QP_DUAL_H
#define QP_DUAL_H

#include "qp.h"

#define TOLERANCE BY_PRECISION(1e-10, 2e-6)

#define FOR_EACH_ACTIVE(w, a)                                                                      \
    for (active_bound *a = (w)->working_set; a < (w)->working_set + (w)->active; ++a)
#define FOR_EACH_FOLD(w, f) for (folded_bound *f = (w)->folded; f < (w)->folded + (w)->folds; ++f)

INLINE real whole_multiplier(const qp_problem *p, const active_bound *a) {
    return a->dual + (a->violated ? p->bounds[a->bound].l1 : 0);
}

INLINE bool is_active(const dual_work *w, int k, int bound) {
    return w->is_active[k][bound / 32] >> bound % 32 & 1;
}

INLINE void toggle_active(dual_work *w, int k, int bound) {
    w->is_active[k][bound / 32] ^= (uint32_t)1 << bound % 32;
}

/* On a bound's margin. */
INLINE real tolerance(const qp_solver *qp, int bound) {
    const dual_work *w = &qp->work.of.dual;
    return TOLERANCE * (w->spans[bound] + w->scales[qp->problem.bounds[bound].slot]);
}

/* working_set.c */
void ctl_add_active(qp_solver *qp, int count);
void ctl_drop_active(dual_work *w, int index);
void ctl_dual_direction(dual_work *w, real *step);
void ctl_primal_step(qp_solver *qp);
void ctl_correct_slopes(qp_solver *qp);

/* folds.c */
typedef struct {
    int wrong; /* whose multiplier may have left its range */
    int unmet; /* of the rest, those that are off their bound */
} fold_review;
bool ctl_fold(qp_solver *qp, const active_bound *a);
const qp_cost *ctl_folded_cost(qp_solver *qp);
fold_review ctl_review_folds(qp_solver *qp, bool unfolding);
bool ctl_refine_folds(qp_solver *qp);
real ctl_fold_multiplier(const qp_solver *qp, const folded_bound *f);

/* warm_start.c. A stage's unrest falls by one with each sample. */
typedef enum { CHANGED = 3, URGENT } unrest;
bool ctl_restart_dual(qp_solver *qp);
void ctl_save_duals(qp_solver *qp);
void ctl_unsettle(qp_work *work, int k, unrest level);

#endif
