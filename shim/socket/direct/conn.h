/*
 * A tracked connection is one that the kernel has opened, and whose calls the shim observes. If it
 * is busy and its peer is a preloaded program on this host, it is taken over and becomes a direct
 * connection: it gets rings (shim/ring/ring.h) beside its kernel socket. If its peer is on another
 * host, the fast path may take it over (takeover.c).
 *
 * This header is for the files of this folder. The rest of the shim uses tracked.h and waits.h.
 * Unless a comment says otherwise, the functions run inside a call (runtime/call.h), and @fd is a
 * descriptor of the connection.
 */
#ifndef ACCEL_SHIM_DIRECT_CONN_H
#define ACCEL_SHIM_DIRECT_CONN_H

#include <poll.h>

#include "shim/ring/ring.h"
#include "shim/runtime/report.h"
#include "shim/socket/direct/custody.h"
#include "shim/socket/direct/tracked.h"
#include "shim/socket/direct/waits.h"
#include "shim/socket/evidence.h"
#include "shim/socket/readiness.h"

enum stage {
	STAGE_KERNEL,
	STAGE_WANTED,	/* it is to be offered to acceld */
	STAGE_OFFERED,	/* it waits for its peer to be offered too */
	STAGE_ELIGIBLE, /* acceld could serve it in the fast path, so it waits to be idle */
	STAGE_MOVING,	/* it is going there, under the process lock, or has gone */
	/* In the last two it has rings. */
	STAGE_DIRECT,
	STAGE_LEAVING, /* it takes no new bytes into them, and waits for them to empty */
};

/* The time from a failed try to reach acceld to the next, and from a refusal to the next offer. */
#define RETRY_INTERVAL (250 * MILLISECOND)

enum peer_place {
	PEER_UNKNOWN,
	PEER_LOCAL,
	PEER_REMOTE,
	/* A remote one, once acceld has said which kind of device leads there. */
	PEER_ON_INTERFACE,
	PEER_ON_PORT,
};

/* The connection's one entry in an epoll set. Under the connection's lock and the list's. */
struct epoll_entry {
	struct poll_list *list; /* of the set, or NULL if no entry is known */
	uint32_t serial;	/* the list's. The set has been closed if they differ. */
	int fd;
	struct epoll_event event;

	/* The rest changes under the list's lock alone. */
	enum entry_state {
		/* The kernel has the entry, and reports the events of the kernel's socket. */
		ENTRY_IN_KERNEL,
		/* It is listed, and epoll_ctl() changes only our copy. */
		ENTRY_LIFTED,
		/* The same, but it is a one-shot entry that has fired. */
		ENTRY_SPENT,
	} state;
	/* While it is lifted: those of its events for which the kernel still has an entry, or 0. */
	uint32_t kernel_events;
	_Atomic bool is_listed;
	bool is_untried;       /* it has been added or changed, which counts as an edge */
	uint64_t seen_written; /* the ring's end at the last event, for edge triggering */
	uint64_t active_at;    /* when it was listed, or last had an event */
	uint8_t quiet_sleeps;  /* of the set, since then */
	struct epoll_entry *next, *previous;
};

/* What a connection has from its takeover until its rings are unmapped. Under its lock. */
struct direct {
	struct ring_pair rings;
	uint32_t peer;	       /* acceld's name for the process at the other end */
	uint32_t lease_time;   /* outside an epoll set, as its last poll() has set it */
	uint32_t send_buffer;  /* the payload that the kernel's socket is sure to have room for */
	uint64_t acknowledged; /* at least this many of the kernel's bytes have left that buffer */
	/* The count of the kernel's bytes in that direction has been set from the kernel's own. */
	bool knows_read, knows_written;
	bool wants_cork;    /* the program's TCP_CORK */
	bool is_corked;	    /* the socket's own, which is set only when a write needs it */
	bool kernel_holds;  /* the last write had MSG_MORE, so the next must push its bytes out */
	bool wants_nodelay; /* the program's TCP_NODELAY. The socket's own is on. */
	bool shut_read;	    /* the program has called shutdown() for reading */
	bool is_flushing;
	uint32_t flushed;     /* of the flush in progress, the bytes that the kernel has taken */
	uint64_t flush_waits; /* microseconds that reads have waited for the peer's flushes */
	/* That has been too long, so none will wait again. */
	_Atomic bool flush_is_stuck;
	uint64_t hand_back_by; /* once a hand-back has begun: when it gives up on the peer */
	/* An error that the program is yet to get, and that the kernel's socket does not have. */
	_Atomic int error;

	bool has_named_poll; /* a poll() sleeps, and the ring has been given its name */
	/*
	 * When another thread first read it during a poll()'s sleep, or 0. No poll() names it then.
	 */
	uint64_t read_in_poll_at;
	bool met_by_poll;		  /* a poll() or select() has seen that it is direct */
	_Atomic bool writable;		  /* the kernel's socket is known to be writable */
	_Atomic uint64_t kernel_quiet_at; /* when that was last found to have no other event */

	struct gain gain, gain_at_review;
	uint64_t reviewed_at;
	uint32_t stalls; /* flushes since then for a reader that had stopped reading */
	/*
	 * For the keeper: how far the peer had read our ring, and since when it has not moved on.
	 */
	uint64_t peer_position, peer_stalled_at;
};

struct tracked {
	struct file file;
	struct mutex lock;
	_Atomic enum stage stage;
	_Atomic bool nonblocking;
	_Atomic bool was_polled;	  /* by a hooked poll() or select() */
	_Atomic bool has_unknown_pollers; /* more threads have polled it at once than there are
					     tickets */
	bool was_in_waited_set; /* it has had an entry in an epoll set that a hook has waited on */
	bool counts_as_kernels; /* in the counter connections_kernel, until its first takeover */
	bool wants_tls; /* the program has set TCP_ULP to "tls", which is yet to reach the socket */
	bool is_shut_down; /* in either direction, so it is not taken over again */
	/* Payload that has gone through the kernel's socket, as far as the hooks know. */
	_Atomic uint64_t kernel_read, kernel_written;
	_Atomic uint64_t poll_tickets[2]; /* pollers.c */
	struct custody custody;
	struct evidence evidence;

	/* These are under `lock`. */
	uint32_t pollers;     /* threads that sleep in poll() or select() until it is readable */
	uint32_t entry_count; /* in all epoll sets. A direct connection has at most `entry`. */
	struct epoll_entry entry;

	/* These are under the process lock. */
	uint64_t cookie; /* SO_COOKIE, once it has been wanted */
	uint64_t offered_at;
	int offered_as; /* the descriptor, which is the offer's id */
	enum peer_place peer;
	enum congestion congestion; /* the program's choice for the fast path, or 0 */
	uint8_t brief_stays;	    /* placement.c */
	bool offer_is_unanswered;   /* so acceld may still have a copy of the socket */
	_Atomic uint32_t calls_in_stage;
	/* In the list of wanted connections or the keeper's, either of which holds a reference. */
	struct tracked *next, **link;

	/* NULL until it is first wanted, since most connections never are. */
	struct direct *direct;
};

static inline struct tracked *as_tracked(struct file *file)
{
	return (struct tracked *)file;
}

static inline bool has_rings(struct tracked *conn)
{
	return atomic_load(&conn->stage) >= STAGE_DIRECT;
}

static inline bool is_direct(struct tracked *conn)
{
	return load_relaxed(&conn->stage) == STAGE_DIRECT;
}

static inline void conn_lock(struct tracked *conn)
{
	mutex_lock(&conn->lock, RANK_TRACKED);
}

static inline void conn_unlock(struct tracked *conn)
{
	mutex_unlock(&conn->lock);
}

static inline bool conn_may_block(struct tracked *conn, int flags)
{
	return !(flags & MSG_DONTWAIT) && !load_relaxed(&conn->nonblocking);
}

/* Adds to a field of this side's struct direct_report. Under the connection's lock. */
static inline void report_add(_Atomic uint64_t *field, size_t bytes)
{
	store_relaxed(field, load_relaxed(field) + bytes);
}

/* tracked.c */

/* Begins a call on @fd, with custody. Returns NULL unless @fd is tracked, and not being moved. */
struct tracked *conn_enter_locked(int fd);

/* These two need the process lock. A connection is in one list at most. */
void conn_list_add(struct tracked **list, struct tracked *conn);
void conn_list_remove(struct tracked *conn);
/* Calls custody_await() if @fd needs it. It may be called from outside a call. */
void tracked_await_custody(int fd);
/* Allocates `direct` if need be. Returns false if memory is short. Under the process lock. */
bool conn_prepare_takeover(struct tracked *conn);
/* Stops tracking a connection that has no rings, for good. */
void conn_untrack(struct tracked *conn);
/* The same for one that stays open as @fd. */
void conn_leave_to_kernel(struct tracked *conn, int fd);

/* inspect.c: questions to the kernel's socket. */

bool socket_is_established(int fd);
/* Returns false if the connection is not established, or its counts do not hold still. */
bool socket_read_counts(int fd, struct byte_counts *counts);
/*
 * The same, also after the peer's FIN or a hand-back. `written` may be off by a constant, so only
 * its growth is sure.
 */
bool socket_read_rough_counts(int fd, struct byte_counts *counts);
/* Whether @bytes bytes have arrived in all. -EPIPE means that they have not, and never will. */
int socket_has_received(int fd, uint64_t bytes);
/* How many bytes wait to be read, and how many written ones wait to be acknowledged. */
uint32_t socket_unread(int fd);
uint32_t socket_unacknowledged(int fd);
/* How many written bytes the kernel has yet to send. */
uint32_t socket_unsent(int fd);
int socket_int_option(int fd, int level, int name);
/* Returns all its poll events. */
uint32_t socket_events(int fd);
bool socket_has_filter(int fd);
/* A guess that acceld checks. */
bool socket_seems_local(int fd);
/*
 * Returns 0 if it is a connection whose options allow a takeover, -EAGAIN if it is not established,
 * or else USE_KERNEL.
 */
int socket_suits_takeover(int fd);
/* Whether the rings cannot honour any but the default value of this option. */
bool option_rules_out_rings(int level, int name);

/* offer.c */

/* Weighs a takeover of a connection that has no rings. @is_due comes from evidence_add(). */
void offer_consider(struct tracked *conn, int fd, bool is_due);
/* Whether the hooks have seen all that the program has lately done with it, and its waits. */
bool conn_is_seen_whole(struct tracked *conn, int fd);
/* Takes back an offer, and waits briefly until acceld has closed its copy of the socket. */
void offer_withdraw(struct tracked *conn, bool stays_open);
/* Has all connections leave their rings if acceld has gone. Under the process lock. */
void offers_check_daemon(void);
/* Closes the control connection unless an offer needs it. Under the process lock. */
void offers_rest(void);
void offers_after_fork_in_child(void);
/*
 * Sends the first request of a new control connection for direct connections, without waiting.
 * Returns that connection or a negative errno.
 */
int offers_dial(void);
/*
 * Makes one thread that sleeps on the epoll set @set_fd wake, with no event for the program.
 * Returns false if it cannot.
 */
bool offers_wake_sleeper(int set_fd);

/* takeover.c. The caller has a reference, and not the connection's lock. */

/* Whether this process could move the connection to the fast path. Under the process lock. */
bool takeover_is_possible(struct tracked *conn);
/* Moves an eligible connection there if it is idle. Returns whether it has. */
bool takeover_try(struct tracked *conn, int fd);
/*
 * The same before an EPOLL_CTL_MOD, which is the only moment for a connection with a one-shot
 * entry. A takeover also carries that call out.
 */
bool takeover_before_rearming(struct tracked *conn, int set_fd, int fd,
			      const struct epoll_event *event);
/* For a thread that has found STAGE_MOVING. Returns once the table shows the outcome. */
void takeover_await(void);
/* Call it before a close, under the process lock. The process may then take the short cut. */
void short_cut_consider(struct tracked *conn, int fd);

/* pollers.c */

/* Notes that this thread may sleep on the kernel's socket, until tracked_poll_ends(). */
void pollers_mark(struct tracked *conn);
bool pollers_may_sleep_on(struct tracked *conn);

/* keeper.c. All need the process lock. */

/* Starts the keeper unless it runs. Returns false if it cannot. */
bool keeper_start(void);
/* Puts a connection that is getting rings in its care. */
void keeper_adopt(struct tracked *conn);
/*
 * Sleeps briefly, or until the futex @word, which may be NULL, no longer has @value. It is for a
 * thread that waits for another process's keeper. That process may be this one, or may be waiting
 * for this one, so our keeper's work is done first. The process lock need not be held.
 */
void keeper_nap(_Atomic uint32_t *word, uint32_t value);
/* The first of the connections that have rings. */
struct tracked *keeper_first(void);
void keeper_after_fork_in_child(void);

/* rings.c: the life of a connection's rings. */

/*
 * Takes the connection over with @rings, which are mapped. Returns false if it no longer can be.
 * Under the process lock, while the keeper runs.
 */
bool direct_attach(struct tracked *conn, int fd, struct ring_pair rings, uint32_t peer);
/* Tells the peer and acceld that this side has finished with @rings, and unmaps them. */
void rings_release(struct ring_pair rings);

/* The next six need the connection's lock, and a connection that has rings. */

/* Acts on what the peer or acceld has asked for, and goes on with an unfinished flush. */
void direct_serve(struct tracked *conn, int fd);
/* Flushes our ring without waiting. Returns whether it is empty. */
bool direct_flush(struct tracked *conn, int fd);
/* Begins to go back to the kernel. @reason is NO_REASON if the connection is ending. */
void direct_leave(struct tracked *conn, int fd, enum reason reason);
/* The peer has broken the protocol, or bytes are lost. Resets the connection. */
COLD void direct_abort(struct tracked *conn, int fd);
/*
 * Leaves the rings, and waits briefly for the peer's flush. It lets go of the lock meanwhile, and
 * returns false if another thread has then closed @fd.
 */
bool direct_await_flush(struct tracked *conn, int fd);
/* Sets the socket's own TCP_CORK. */
void direct_set_cork(struct tracked *conn, int fd, bool on);
/* Takes over the program's options that the rings stand in for. */
void direct_read_options(struct tracked *conn, int fd);

/* The next two are called without the connection's lock. */

/* Leaves any rings, and returns until when the hand-back will wait for the peer. */
uint64_t direct_begin_hand_back(struct tracked *conn, int fd, enum reason reason);
/*
 * Does that, and returns whether the rings have emptied by then. A caller that does this before it
 * takes the process lock for direct_hand_back() holds up no other thread for a stopped peer.
 */
bool direct_await_hand_back(struct tracked *conn, int fd, enum reason reason);

/* The rest need the process lock, and not the connection's. @fd may be -1 for a closed one. */

/* Unmaps the rings if the connection is leaving and they are empty. */
void direct_reap(struct tracked *conn);
/*
 * Leaves and unmaps the rings without waiting for the peer, because this process will not go on
 * reading them. With @is_closing, the socket is about to be closed.
 */
void direct_give_up(struct tracked *conn, int fd, enum reason reason, bool is_closing);
/* Leaves the rings, and returns once the kernel's socket has all their bytes, or is reset. */
void direct_hand_back(struct tracked *conn, int fd, enum reason reason);

/* rescue.c */

/*
 * If the peer has died, puts a new kernel socket that has the ring's unread bytes in place of the
 * connection's. After a failure the caller must reset it, since it may have been read. Under the
 * process lock, and not the connection's.
 */
COLD bool direct_rescue(struct tracked *conn, int fd);
/* Does that for all connections that need it, since a child cannot read its parent's rings. */
void direct_rescue_before_fork(void);

/* lease.c. All need the connection's lock, and a connection that has rings. */

/* Takes or extends the lease, unless some thread relies on the kernel's socket to wake it. */
void lease_renew(struct tracked *conn, uint64_t now);
/* Extends a lease to @until, but spares the store while over half of @length is left at @now. */
bool lease_extend(struct ring_pair rings, uint64_t now, uint64_t until, uint64_t length);

/* Returns a name for a sleep on several connections, for ring_name_sleep(). */
uint32_t sleep_name(void);
/*
 * Sets `woken` in the connection's rings, before a write. Returns the peer's present sleep, or 0.
 */
uint32_t peer_sleep(struct tracked *conn);
/* Whether the peer is a crowded reader (waits.h). */
bool peer_is_crowded(struct tracked *conn, uint64_t now);
/* Notes that a write to the kernel's socket has ended that @sleep, if it is sure to have. */
void peer_note_woken(struct tracked *conn, int fd, uint32_t sleep);

/* events.c. These need the connection's lock, or that of the list on which its entry is. */

/* Whether the next bytes of the stream are in the ring. */
bool direct_has_bytes(struct tracked *conn);
/* Whether the peer has reported anything that only the kernel's socket can tell more of. */
bool direct_has_kernel_news(struct tracked *conn);
/* Notes the result of a poll of the kernel's socket for @asked. */
void direct_note_kernel(struct tracked *conn, uint32_t asked, uint32_t events, uint64_t now);
/*
 * Polls the kernel's socket, and leaves the rings if the peer has closed it or died. Returns its
 * events. This one needs the connection's lock.
 */
uint32_t direct_ask_kernel(struct tracked *conn, int fd, uint64_t now);
/*
 * Call this before a read while another thread sleeps in poll(), under the connection's lock. It
 * returns true if the read must wait: the socket's bytes are to wake that thread for all its rings.
 */
bool direct_must_wake_poller(struct tracked *conn, int fd, uint64_t now);

struct epoll_set;

/* entry.c. These need the connection's lock. */

/* Whether every epoll entry of the connection is known, and in a set that can serve rings. */
bool entry_suits_rings(struct tracked *conn);
/* Records an entry that the connection @conn had while it was a fresh socket. It needs no lock. */
void entry_inherit(void *conn, struct epoll_set *set, int fd, const struct epoll_event *event);
bool entry_is_waited_for(struct tracked *conn);
/* The set that has the entry, or NULL. Only the process lock keeps it from being closed. */
struct epoll_set *entry_set(struct tracked *conn);
/* The descriptor of that set, or -1. */
int entry_set_fd(struct tracked *conn);
/* lease_renew() for a connection that has an entry. Returns false if its set has been closed. */
bool entry_renew_lease(struct tracked *conn, uint64_t now);

/* Whether the connection has a lease that the waits on its set extend, so that a read need not. */
static inline bool entry_keeps_lease(struct tracked *conn)
{
	uint64_t lease = load_relaxed(&ring_ours(conn->direct->rings)->polls_until);

	return load_relaxed(&conn->entry.is_listed) && lease && !sleep_in_lease(lease);
}

/* Sees to it that the entry's set reports the bytes that are in the ring now. */
void entry_show_bytes(struct tracked *conn, uint64_t now);
/* The program has read bytes from the kernel's socket. */
void entry_note_kernel_read(struct tracked *conn);
/* Takes the entry off its list, and gives it to the kernel. Without @is_open it only drops it. */
void entry_unlist(struct tracked *conn, bool is_open);

/* receive.c, send.c. They are called from outside a call, with a reference. */

long direct_receive(struct tracked_call *call, struct transfer *to, int flags);
long direct_send(struct tracked_call *call, struct transfer *from, int flags);
/* Empties our ring before a write that the kernel serves. Returns 0 or the write's result. */
long direct_before_kernel_send(struct tracked_call *call);
/*
 * Serves a small sendfile() by a read and a write, if that would go to the ring. Else USE_KERNEL.
 */
long direct_send_file(struct tracked_call *call, int file, off_t *offset, size_t count);

/* calls.c */

/*
 * If a signal handler has forked, the child may return into the call that it interrupted. This
 * gives the child's copy of that call a reference and a count of its own.
 */
void calls_after_fork_in_child(void);
/* Counts @call as in the kernel and returns true, unless the connection has rings. */
bool call_try_kernel(struct tracked_call *call);
/* Counts @call as in the kernel. Needs the connection's lock if it has rings. */
void call_begin_in_kernel(struct tracked_call *call);
/* Ends that, and counts the bytes that it has moved. Without the lock. */
void call_end_in_kernel(struct tracked_call *call, size_t bytes);
/*
 * Whether another thread has closed the descriptor since @call found rings there. A call that has
 * waited must check this before it goes on, since the number may be another file's by now.
 */
bool call_has_lost_fd(struct tracked_call *call);
/*
 * Waits, as long as @call may, until the kernel's socket is ready for it. Returns 0 to try again,
 * or what the call must return.
 */
COLD long call_await_kernel(struct tracked_call *call);
/*
 * Makes one system call for what is left of @transfer, and advances that. Returns the call's
 * result. If it @may_block, call this from outside a call.
 */
long transfer_in_kernel(struct tracked_call *call, struct transfer *transfer, int flags,
			bool may_block);
/* Counts @bytes of payload that have gone through the kernel's socket. Under the lock. */
void direct_count_kernel_bytes(struct tracked *conn, size_t bytes, bool sending);

#endif
