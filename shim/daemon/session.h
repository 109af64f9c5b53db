/* This process's connection to acceld, and the arena that came with it. */
#ifndef ACCEL_SHIM_SESSION_H
#define ACCEL_SHIM_SESSION_H

#include "common/arena.h"
#include "shim/files/own.h"

/* No sleep lasts longer, so that a daemon that was killed is noticed. */
#define SESSION_CHECK_INTERVAL (500 * MILLISECOND)

struct session {
	struct arena *arena; /* NULL until attached, and then for good */
	struct holder *holder;
	uint32_t token;
	_Atomic bool lost;
	_Atomic uint64_t next_check;
	struct own_fd control, fast_doorbell;
};

extern struct session session;

/* Returns 0 if a daemon serves this process. It is looked for at most once a second. */
int session_attach(void);
/* For ACCEL_REQUIRE: whether a daemon answers, with nothing kept. */
int session_probe(void);
/*
 * Returns an open /dev/userfaultfd, close-on-exec, or a negative errno: -EPERM if acceld does not
 * list this user. It needs no session, takes no lock and allocates nothing.
 */
int session_fetch_fault_device(void);
const char *session_error_text(int error);

/*
 * Sends a request, with @fd unless that is -1, and leaves the reply in its place. Returns the
 * reply's id, a negative errno, or USE_KERNEL. Never call it with a lock of the arena held, unless
 * the process lock was taken first.
 */
int session_request(struct control_message *message, int fd, struct fd_list *received);
/* For the requests that have no reply. It takes no lock. */
void session_tell(enum control_op op, uint32_t id, uint32_t reason);
/* Returns once acceld has dealt with all that was posted to it. */
void session_sync(void);
/* The same, and with every process of ours that has ended. It costs acceld a poll of each. */
void session_reap(void);

/* If acceld has gone, ends what it carried; if not, trims. Call it with no lock of the arena held.
 */
void session_look(uint64_t now);

static inline void session_check(uint64_t now)
{
	if (unlikely(now >= load_relaxed(&session.next_check)))
		session_look(now);
}

/* In a child after fork. @control is its own connection, or -1 if it got none. */
void session_inherit(int control, uint32_t token);

/* Has the fast path look at an endpoint. */
static inline void session_kick(uint32_t id)
{
	static const uint64_t one = 1;

	if (unlikely(mailbox_post_in(arena_mailbox(session.arena, id), self.lane, id)))
		sys(SYS_write, own_fd(&session.fast_doorbell), &one, sizeof(one));
}

/* Has acceld look at an endpoint. */
static inline void session_post(uint32_t id)
{
	if (mailbox_post(&session.arena->to_slow, id))
		session_tell(CONTROL_WAKE, 0, 0);
}

#endif
