/* The policy, which keeps nothing from one call to the next. */
#ifndef POLICY_H
#define POLICY_H

void ctl_run_policy(const float *restrict observation, float *restrict action,
                    float *restrict scratch);

#endif
