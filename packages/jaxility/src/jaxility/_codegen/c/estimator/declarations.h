/* Estimation ---------------------------------------------------------------------------------- */

/* A covariance is CTL_NE by CTL_NE: the states, with a turn about its own three axes in the place
 * of each quaternion, and then the CTL_ESTIMATED parameters. ctl_reset also takes the estimate back
 * to its start. */
enum {
    CTL_ESTIMATE_OK = 0,
    /* The fit did not settle within its iterations. The estimate is the best so far. */
    CTL_ESTIMATE_MAX_ITERATIONS = 1,
    /* An entry was left out when it was last measured. */
    CTL_ESTIMATE_OUTLIER = 2,
    /* An entry has gone on disagreeing, so the covariance was widened and the entry taken. This
     * lasts until the entry agrees. */
    CTL_ESTIMATE_RECOVERING = 3,
    /* The estimate is not to be used: it was lost and has started again, or nothing has been
     * measured for too long. A step from it has the status CTL_INVALID_STATE. */
    CTL_ESTIMATE_DIVERGED = 5
};

/* Once in each sample: predict with the last input, except at the first, and then correct with the
 * CTL_NY entries of `y`. A NaN is an entry that was not measured. Returns the estimate's status, or
 * else CTL_BAD_ARGUMENT or CTL_NOT_INITIALISED.
 *
 * A step with NULL for its state is then from the estimate. Any step takes the estimated parameters
 * in the place of those that were set, so with CTL_ESTIMATED above 0, this undoes ctl_prepare. */
int ctl_observe(ctl_workspace *workspace, const ctl_real *y);

/* With NULL for any not wanted. Returns the estimate's status too. */
int ctl_get_estimate(const ctl_workspace *workspace, ctl_real *x, ctl_real *parameters,
                     ctl_real *covariance);

/* For each entry of the last measurement, how many standard deviations it lay from the prediction
 * and whether it was left out; and the iterations that MHE took. NULL for any not wanted. */
int ctl_get_innovation(const ctl_workspace *workspace, ctl_real *innovation, int *outliers,
                       int *iterations);

/* NULL keeps one as it is. What is given also becomes the start. The covariance must be definite.
 */
int ctl_set_estimate(ctl_workspace *workspace, const ctl_real *x, const ctl_real *parameters,
                     const ctl_real *covariance);

/* The covariances of a measurement, which is definite, and of what a sample adds to the error,
 * which is semidefinite. NULL keeps one as it is. */
int ctl_set_noise(ctl_workspace *workspace, const ctl_real *noise, const ctl_real *process_noise);

/* The estimator's model at `z`, which is a state and then the estimated parameters: z one sample
 * later, and what the sensors would say. A and H, or NULL, are their slopes in CTL_NE columns. */
int ctl_propagate(ctl_workspace *workspace, const ctl_real *z, const ctl_real *u, ctl_real *next,
                  ctl_real *A);
int ctl_measure(ctl_workspace *workspace, const ctl_real *z, ctl_real *y, ctl_real *H);

/* Returns a name, not a status. */
const char *ctl_estimate_status_name(int status);

#ifdef CTL_ESTIMATOR_ALONE
/* The input that has acted since the last measurement. It holds until it is set again. */
int ctl_set_applied_input(ctl_workspace *workspace, const ctl_real *u);

/* All CTL_NP parameters, or the one at this offset, from the next measurement on. The estimated
 * ones are passed over. */
#define CTL_ALL_STAGES (-1)
int ctl_set_parameters(ctl_workspace *workspace, int stage, const ctl_real *parameters);
int ctl_set_parameter(ctl_workspace *workspace, int stage, int offset, const ctl_real *values);
#endif
