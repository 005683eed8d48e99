/* The flight recorder ------------------------------------------------------------------------- */

/* The workspace keeps the last CTL_RECORDER steps, with every call that led to them, for
 * `jaxility replay`. They outlast ctl_reset, ctl_destroy and ctl_init, and even a restart if the
 * memory does. To forget them, zero the workspace before ctl_init. */

/* Copy up to `room` bytes of the recording, from `offset` on, and say in `size` how many that was.
 * CTL_RECORDING_SIZE is room for all. In parts, go on until one is empty, and make no other call in
 * between. This only reads, so it may be called from a fault handler. */
int ctl_get_recording(const ctl_workspace *workspace, size_t offset, void *bytes, size_t room,
                      size_t *size);

/* Note the time of the next step, by any clock, to line the recording up with other logs. */
int ctl_set_time(ctl_workspace *workspace, long long nanoseconds);
