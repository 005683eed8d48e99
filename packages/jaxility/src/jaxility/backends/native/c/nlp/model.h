/* What is generated from the problem, with its sizes in config.h. Each lane is another stage.
 *
 * `p` holds the NP parameters that each stage has of its own. The SHARED_PARAMETERS, such as a
 * network's weights, are the first reals of `scratch`. Of each kind, the dynamics read the first.
 */
#ifndef MODEL_H
#define MODEL_H

#include "../kernels/vector.h"
#include "config.h"

/* f(x, u, p): the rate of change of the state or, if DISCRETE, the next state. If IMPLICIT it is
 * the residual, `x` holds the state, its rate and then z, and the Jacobian's entries are those of
 * `jacobian_places`. Any OUTPUTS, which the terms read, follow it. */
void ctl_model_value(const vec *restrict x, const vec *restrict u, const vec *restrict p,
                     vec *restrict f, vec *restrict scratch);

/* f, and JACOBIAN_ENTRIES entries of df/d(x, u): with LOOPED_CHAIN or EXACT_HESSIAN those that are
 * not zero, row by row, and otherwise those that are not constant. The OUTPUT_ENTRIES of the
 * outputs' Jacobian follow. */
void ctl_model_jacobian(const vec *restrict x, const vec *restrict u, const vec *restrict p,
                        vec *restrict f, vec *restrict jacobian, vec *restrict scratch);

/* Unless LOOPED_CHAIN: from the Jacobian at each of a sample's SLOPES evaluations to the entries of
 * [A B], at `slope_places`. Only a NON_UNIFORM one reads `step`. */
void ctl_model_chain(const vec *restrict jacobians, const vec *restrict step, vec *restrict entries,
                     vec *restrict scratch);

/* With EXACT_HESSIAN: the Hessian of adjoints' f by (x, u), at `model_curvature_places`. */
void ctl_model_hessian(const vec *restrict x, const vec *restrict u, const vec *restrict p,
                       const vec *restrict adjoints, vec *restrict hessian, vec *restrict scratch);

/* The lower triangle of each cost's weight, by rows. */
#if WEIGHTS_BY_LANE
typedef vec weight;
#else
typedef real weight;
#endif

/* With TERMS: a stage's cost, and then its NH constraints. `z` ends with any outputs and their
 * Jacobian. */
void ctl_model_terms(const vec *restrict z, const vec *restrict p, const vec *restrict reference,
                     const weight *restrict weights, vec *restrict out, vec *restrict scratch);

/* Those, then with STAGE_HESSIANS the cost's gradient and the HESSIAN_ENTRIES of its Hessian, at
 * `hessian_places`, and the ROW_ENTRIES of the constraints' Jacobian. Only an EXACT_HESSIAN reads
 * their `multipliers`. */
void ctl_model_terms_jacobian(const vec *restrict z, const vec *restrict p,
                              const vec *restrict reference, const weight *restrict weights,
                              const vec *restrict multipliers, vec *restrict out,
                              vec *restrict scratch);

#endif
