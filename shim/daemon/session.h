/* This process's connection to acceld, and the arena that came with it. */
#ifndef ACCEL_SHIM_SESSION_H
#define ACCEL_SHIM_SESSION_H

#include "common/abi/arena.h"
#include "shim/daemon/stall.h"
#include "shim/files/own.h"
#include "shim/runtime/settings.h"

/* One waiting thread wakes this often, to notice a killed daemon (socket/wait/idle.h). */
#define SESSION_CHECK_INTERVAL (500 * MILLISECOND)

struct session {
	struct arena *arena;   /* NULL until attached, and after session_detach() */
	struct holder *holder; /* the record of what this process holds */
	uint32_t token; /* acceld's name for this process. Modulo MAX_PROCESSES, it is its slot */
	/*
	 * What this process writes into an arena lock that it takes. That is its token or, while it
	 * has only UNKNOWN_TOKEN, SIGNED_BY_PID and its process id.
	 */
	uint32_t signature;
	_Atomic uint32_t daemon_generation; /* of the arena, when this process joined its acceld */
	_Atomic bool lost; /* the control connection has failed, and the process has not rejoined */
	_Atomic bool is_behind; /* a request has timed out, and `catch_up` has not run since */
	bool shut_out; /* no acceld will take this process again, so it does not look for one */
	uid_t daemons_user; /* the user that acceld runs as */
	uint64_t pid_space; /* acceld's PID namespace, if this process is known to be in it; or 0 */
	_Atomic uint64_t next_check; /* for sockets_check_session() */
	struct own_fd control, fast_doorbell, arena_fd;

	_Atomic bool was_shared;  /* a fork has given another process this arena too */
	_Atomic bool is_confined; /* the control socket may be out of reach */
	struct own_fd entry;	  /* with no arena: a connection by which to get one anyway */

	/* A connection of this process has shown that the hooks see all that it does. */
	_Atomic bool has_earned_short_cut;

	/* What the features do when acceld is lost, and until it is back (process/daemon.c). */
	void (*on_lost)(int error, bool is_draining);
	void (*recover)(void);
	/* What they do once acceld answers again after a time-out. */
	void (*catch_up)(void);
};

extern struct session session;

/*
 * Whether the acceld that this process joined is draining, or has been replaced. The process
 * changes what it holds and then asks this. acceld changes the generation and then reads what is
 * held. So at least one of the two sees the other's change.
 */
static inline bool session_is_stale(void)
{
	return atomic_load(&session.arena->daemon_generation) !=
	       load_relaxed(&session.daemon_generation);
}

/* Whether the process ids in the arena are valid in this process's PID namespace. */
static inline bool session_knows_pids(void)
{
	return session.pid_space && session.pid_space == session.arena->pid_space;
}

/*
 * Whether the process lets acceld open its connections, where that has a DPDK port. Otherwise the
 * kernel opens them, and they may be taken over.
 */
static inline bool session_takes_short_cut(void)
{
	return load_relaxed(&session.has_earned_short_cut) || settings.takeover != TAKEOVER_AUTO;
}

/*
 * Returns 0 if an acceld serves this process. If none does, it tries to rejoin, a few times a
 * second at most. A process with no arena gets one only if it takes the short cut or pins threads.
 * The result is -ETIMEDOUT while acceld does not answer.
 */
int session_attach(void);
/* The same, but any process gets an arena if acceld meets the @condition. */
int session_attach_if(enum attach_condition condition);

/*
 * Whether the process has an arena whose acceld has a network device, or had one when it was lost.
 * Without a device there is no fast path, and so no use for endpoints or ready sets.
 */
static inline bool session_has_device(void)
{
	return session.arena && load_relaxed(&session.arena->advice.has_device);
}

static inline bool session_has_port(void)
{
	return session.arena && load_relaxed(&session.arena->advice.has_port);
}

/* As session_attach(), but returns whether acceld opens this process's connections. */
static inline bool session_reaches_port(void)
{
	return session_takes_short_cut() && !session_attach() && session_has_port();
}

/* Whether the control socket's file is there. It does not ask acceld. */
bool session_daemon_may_run(void);

/* Calls session_lose() if acceld has closed the control connection. */
void session_poll(void);
/* Marks the session as lost, because the control connection has failed with @error. */
void session_lose(int error);
/* For `on_lost`, once it has read the handoffs: shuts the connection down and logs the loss. */
void session_hang_up(int error);
/*
 * Attaches to acceld, or rejoins it if there is an arena already. Returns 0 or a negative errno.
 * Too soon after a failure, it only repeats that error.
 */
int session_find_daemon(void);
/* False while session_find_daemon() would only repeat an error. It makes no system call. */
bool session_may_try(void);

/* For ACCEL_REQUIRE: returns 0 if acceld answers, or a negative errno. It does not attach. */
int session_probe(void);
/*
 * Returns an open /dev/userfaultfd, close-on-exec, or a negative errno: -EPERM if acceld does not
 * list this user. It needs the process lock, but no session.
 */
int session_fetch_fault_device(void);
/* Explains a failure to reach acceld, and what to do about it. */
const char *session_error_text(int error);

/*
 * Sends a request, with @fd unless that is -1, and leaves the reply in its place. Returns the
 * reply's id, a negative errno, or USE_KERNEL. Never call it with a lock of the arena held, unless
 * the process lock was taken first.
 *
 * If acceld does not answer in time (stall.h), it returns USE_KERNEL with -ETIMEDOUT in
 * message->result. The request then has no effect that matters, now or later, and acceld has no
 * reference to @fd. There is no bound for CONTROL_COLLECT, nor for a CONTROL_HAND_BACK whose reason
 * is more than speed.
 */
int session_request(struct control_message *message, int fd, struct fd_list *received);
/* Sends a request that has no reply. It takes no lock. */
void session_tell(enum control_op op, uint32_t id, uint32_t reason);
/* Waits until acceld has dealt with all that was posted to it. False if it has not answered. */
bool session_sync(void);
/* As session_sync(), and acceld also polls the program's processes and releases the dead ones. */
bool session_reap(void);
/* As session_sync() with no bound, for a caller that needs the end of a hand-back or a drain. */
void session_await_hand_back(void);

/* Takes back the number that own_spend_reserve() may have set free. */
static inline void session_keep_reserve(void)
{
	assert_holds(RANK_PROCESS);
	own_keep_reserve(own_fd(&session.arena_fd));
}

/* Whether no other process is known to have this arena. */
static inline bool session_is_alone(void)
{
	uint32_t slots = min_of(atomic_load(&session.arena->process_slots), MAX_PROCESSES);

	for (uint32_t slot = 0; slot < slots; slot++) {
		uint32_t token = atomic_load(&session.arena->tokens[slot]);

		if (token && (token != session.token || token == UNKNOWN_TOKEN))
			return false;
	}
	return true;
}

/*
 * Hangs up for good, so that acceld releases all that we held. Blank memory takes the arena's
 * place, since other threads may still look there.
 */
void session_leave(void);
/*
 * Hangs up and unmaps the arena, in a process with one thread that has no more use for it. The next
 * session_attach() gets a new one.
 */
void session_detach(void);
/* Returns a connection for session.entry, which is close-on-exec, or -1. */
int session_fetch_entry(void);
/* Fills in session.entry, if acceld answers. */
void session_ask_for_entry(void);

/* Before a fork: returns the child's control connection and sets *@token, or returns -1. */
int session_prepare_child(uint32_t *token);
/* Sets up a forked child. @control is its own connection, or -1. @token is 0 if it got none. */
void session_inherit(int control, uint32_t token);

/* Wakes the daemon whose armed mailbox has just been posted to. */
NOINLINE void session_ring(struct mailbox *mailbox);

/* Has the fast path look at an endpoint. */
static inline void session_kick(uint32_t id)
{
	struct mailbox *mailbox = arena_mailbox(session.arena, id);
	_Atomic bool *posted = &session.arena->handovers[self.cpu].thread_posted;

	if (unlikely(!load_relaxed(posted)))
		store_relaxed(posted, true);
	if (unlikely(mailbox_post_in(mailbox, self.lane, id)))
		session_ring(mailbox);
}

/* Has acceld look at an endpoint. */
static inline void session_post(uint32_t id)
{
	if (mailbox_post(&session.arena->to_slow, id))
		session_ring(&session.arena->to_slow);
}

#endif
