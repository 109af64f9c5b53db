/* What the files of this folder share. Hooks use process.h. */
#ifndef ACCEL_SHIM_PROCESS_INTERNAL_H
#define ACCEL_SHIM_PROCESS_INTERNAL_H

#include "common/abi/reasons.h"
#include "shim/process/process.h"
#include "shim/runtime/call.h"
#include "shim/socket/holders.h"

/* pause.c */

/*
 * Pauses the write log and copy elision, and notes that in @paused. The process then has no pending
 * record, no lazy page, and no thread of the shim's.
 */
void pause_log_and_elision(struct paused *paused);

/* daemon.c */

/* Has the session report the loss and the return of acceld to this folder. */
void watch_daemon(void);

/* exec.c */

/* Does in a vfork child all that its exec will need acceld for. It then stops using acceld. */
void cut_off_vfork_child(void);

/* killed_child.c */

/* A vfork child has died inside a hook. @before is what `self` was at the vfork(). */
void clean_up_after_killed_child(const struct thread *before);

/* sandbox.c */

/* At the start: gets ready for a seccomp filter that was installed before exec. */
void heed_inherited_filter(void);

/* separation.c */

/*
 * The process gives up privileges, and so any arena and pool file that relatives use too. The write
 * log must have been withdrawn.
 */
void separate_for_confinement(void);
/* In a forked child, once all else is set up. It leaves the arena if it @holds_nothing there. */
void separate_after_fork(bool holds_nothing);
void separation_note_thread(void);

/* disable.c */

/* Gives all sockets to the kernel, closes the shim's descriptors, and sets shim_is_disabled. */
void disable_shim(enum reason reason);
/*
 * The program needs the numbers that the shim's descriptors have, so this disables the shim.
 * Returns false, and closes nothing, if that would lose a client or the write log's record locks.
 */
bool give_up_descriptors(void);

/* fork.c: calls @act for the record of each tracked connection and epoll set that has one. */
void for_each_holders(void (*act)(struct holders *holders));

#endif
