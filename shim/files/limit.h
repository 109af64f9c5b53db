/*
 * The soft descriptor limit, RLIMIT_NOFILE. The kernel gives out no number at or above that limit,
 * but descriptors that are already open there keep working. So the shim raises the limit for the
 * moment that it takes to open a descriptor of its own, beyond the program's numbers. The program
 * must neither read the raised limit nor inherit it.
 */
#ifndef ACCEL_SHIM_LIMIT_H
#define ACCEL_SHIM_LIMIT_H

#include "common/base/base.h"

/* Raises the soft limit to the hard one. Calls may nest. On true, limit_restore() must follow. */
bool limit_raise(void);
void limit_restore(void);
bool limit_is_raised(void);
/* Forgets a raise by a vfork child that died before the restore. It raised only its own limit. */
void limit_after_killed_child(void);

/*
 * These two go around a call that starts a program or a process, which inherits the limit. In
 * between, limit_raise() waits. The wait is bounded, since such a call can block long after it has
 * copied the limit. limit_unpin() is needed only if limit_pin() returns true.
 */
bool limit_pin(void);
void limit_unpin(void);
void limit_after_fork_in_child(void);

/* Returns a value for limit_was_raised_since(). Neither needs a lock. */
uint32_t limit_sequence(void);
bool limit_was_raised_since(uint32_t sequence);

/* Evaluates @call, which reads a limit. If it may have seen the raised one, it is repeated. */
#define READING_LIMIT(call)                              \
	({                                               \
		uint32_t sequence_ = limit_sequence();   \
		__auto_type read_ = (call);              \
		if (limit_was_raised_since(sequence_)) { \
			process_lock();                  \
			read_ = (call);                  \
			process_unlock();                \
		}                                        \
		read_;                                   \
	})

#endif
