/* Connections and listeners, as the files of the slow path's TCP share them. */
#ifndef ACCEL_CONN_H
#define ACCEL_CONN_H

#include "slowpath/tcp/stack.h"

#define RECEIVE_SCALE 8
#define INITIAL_RTO SECOND
/* Linux's defaults for the timer's bounds. */
#define MIN_RTO (200 * MILLISECOND)
#define MAX_RTO (120 * SECOND)

/* A cookie is good for one to two of these. */
#define COOKIE_PERIOD (64 * SECOND)

/* Numbered as in Linux, for TCP_INFO. */
enum conn_state {
	CONN_ESTABLISHED = 1,
	CONN_SYN_SENT,
	CONN_SYN_RECEIVED,
	CONN_FIN_WAIT_1,
	CONN_FIN_WAIT_2,
	CONN_TIME_WAIT,
	CONN_CLOSED,
	CONN_CLOSE_WAIT,
	CONN_LAST_ACK,
	CONN_LISTEN,
	CONN_CLOSING,
};

/* What an endpoint belongs to: the start of a struct conn or struct listener. */
struct owner {
	struct program *program; /* NULL while there is no endpoint */
	uint32_t endpoint;
	bool is_listener;
	struct tcp_settings settings;
};

struct listener {
	struct owner owner;
	struct listen_key key;
	struct listener *next; /* on the same port */
	uint64_t cookie;       /* of the kernel's socket */
	bool enlisted;	       /* it takes new connections */
	uint32_t backlog, queue, produced;
	uint32_t half_open_count, silent_count;
	uint64_t cookie_sent_at; /* to within a second */
	struct list half_open;
	struct list silent; /* those that TCP_DEFER_ACCEPT holds back */
	struct list queued; /* oldest first; some may have been accepted since we last looked */
};

/*
 * A connection has two lives, and is freed when both are over.
 *  - On the network, until its state is CONN_CLOSED. For that long it is in the table and steered.
 *    Once the program is done with it, a struct time_wait serves the rest of TIME_WAIT.
 *  - In a program, from connect() or the end of a passive handshake until it has been closed and
 *    has nothing left to send. For that long it has an endpoint and, once established, a flow,
 *    which keeps unread bytes after a reset and through TIME_WAIT.
 */
struct conn {
	struct owner owner;
	struct tuple tuple;
	enum conn_state state;
	struct conn *hash_next;
	struct timer timer;
	struct list link; /* on a list of its listener or of the stack, by state */
	struct listener *listener;
	uint32_t ticket; /* its place in the accept queue */
	struct flow *flow;
	struct conn *peer;
	struct account *account;
	struct shared_port *port; /* or NULL */
	int reservation;	  /* the placeholder socket, if that has the port; or -1 */
	int replacement; /* after hand-back: a new socket, kept for every holder to fetch; or -1 */
	struct socket_origin origin;
	uint32_t tombstone_chunks; /* with bytes that an earlier acceld received */
	uint16_t spare_for; /* in SYN_SENT: the slot of the process that may yet claim it, or 0 */
	bool local, closed, deferred, handed_back, collected;
	bool orphan;
	bool counted; /* among its program's connections */
	bool silent;  /* established, but kept from the accept queue until it has something to read
		       */
	bool simultaneous; /* in SYN_SENT: the peer's own SYN has come */

	struct address next_hop;
	uint16_t route_mtu, path_mtu; /* the second is from ICMP, or 0 */
	uint16_t black_hole_mss;      /* a limit found by time-outs, or 0 */
	uint64_t path_mtu_at;
	struct route_metrics metrics;
	int soft_error;

	/* For the segments that the slow path sends when there is no flow to go by. */
	struct mac peer_mac;
	uint32_t snd_nxt, rcv_nxt;
	uint32_t ts_offset, ts_recent, ts_recent_at;
	uint32_t snd_wnd;
	uint16_t own_mss, peer_mss;
	uint32_t default_receive_buffer; /* by tcp_rmem, when it was opened */
	uint16_t first_window;		 /* the most that the handshake offers */
	uint8_t options, snd_scale;
	uint8_t syns_sent;
	bool untimed; /* the handshake says nothing about the round trip */
	bool ecn;
	uint32_t challenged_at;

	uint64_t opened_at, heard_at;
	uint64_t waiting_since; /* for an answer to what is in flight, or in FIN_WAIT_2 */
	uint64_t first_retry_at;
	uint64_t probed_at;	   /* by keep-alive */
	uint32_t retries, probes;  /* since the last progress, and since the last segment */
	uint32_t backoff;	   /* doublings of the timer since the last round-trip sample */
	uint32_t rto_min, rto_max; /* by the sysctls, when it was opened */
	bool probing;		   /* the retries so far were probes of a closed window */
	uint32_t una_seen, rcv_seen, recoveries_seen;
	uint64_t bytes_acked, bytes_received; /* up to those two */
	const struct cc_algorithm *algorithm;
	union cc_state cc;
};

static inline struct endpoint *owner_endpoint(const struct owner *owner)
{
	return &owner->program->arena->endpoints[owner->endpoint];
}

/* During a passive handshake, the listener's. NULL once the program is done with it. */
static inline struct program *conn_program(const struct conn *conn)
{
	return conn->owner.program ?: conn->listener ? conn->listener->owner.program : NULL;
}

static inline bool conn_is_synchronized(const struct conn *conn)
{
	return conn->flow && conn->state != CONN_CLOSED && conn->state != CONN_TIME_WAIT;
}

/* endpoint.c */
bool owner_attach(struct owner *owner, struct program *program, const struct tuple *tuple);
void owner_detach(struct stack *stack, struct owner *owner);
/* Adds to the status, sets the error unless it is 0, and wakes whoever waits. */
void owner_report(struct stack *stack, struct owner *owner, uint32_t status, int error);
/* NULL unless it is a connection that the program has not closed. */
struct conn *conn_of_endpoint(struct program *program, uint32_t endpoint);
struct tcp_settings settings_checked(const struct tcp_settings *untrusted);

/* notices.c */
/* Tells the ready sets that watch an endpoint, now or in a later round. */
void program_notify(struct stack *stack, struct program *program, uint32_t endpoint);
void notices_end_round(struct stack *stack);
void notices_forget(struct program *program);

/* conn.c */
struct conn *conn_find(struct stack *stack, const struct tuple *tuple);
/* Fills in a connection that is in no table. */
void conn_init(struct stack *stack, struct conn *conn, const struct tuple *tuple,
	       const struct route *route, const struct tcp_settings *settings);
struct conn *conn_create(struct stack *stack, const struct tuple *tuple, const struct route *route,
			 const struct tcp_settings *settings, enum conn_state state);
/* Ends its life on the network. @error is for the program, or 0. This may free @conn. */
void conn_end(struct stack *stack, struct conn *conn, int error);
/* The same, reporting @status. It may have ended already, if that is for a hand-back. */
void conn_finish(struct stack *stack, struct conn *conn, uint32_t status, int error);
/* conn_end(), after sending a reset. */
void conn_abort(struct stack *stack, struct conn *conn, int error);
void conn_on_reset(struct stack *stack, struct conn *conn);
void conn_enter_time_wait(struct stack *stack, struct conn *conn);
/* Gives up what has kept a local port taken: @reservation or -1, and @port or NULL. */
void release_local_port(struct stack *stack, int reservation, struct shared_port *port);
/* The program has let go. This may free @conn. */
void conn_close(struct stack *stack, struct conn *conn);

/* flow.c */
bool flow_create(struct stack *stack, struct conn *conn);
/* Hands the flow to the fast path, and tells the program. */
void flow_activate(struct stack *stack, struct conn *conn);
/* Takes it back, and copies what the slow path needs to go on alone. */
void flow_deactivate(struct stack *stack, struct conn *conn);
/* Finishes or undoes the step in which a fast path may have died. None is running. */
void flow_mend(struct stack *stack, struct conn *conn);
void flow_destroy(struct stack *stack, struct conn *conn);
void flow_apply_settings(struct stack *stack, struct conn *conn);
void flow_kick(struct stack *stack, const struct flow *flow);
/* Sets @flags and has the fast path act on them. */
void flow_request(struct stack *stack, struct flow *flow, uint64_t flags);
uint32_t receive_buffer_of(const struct conn *conn);
uint32_t first_window_of(const struct conn *conn);
uint8_t tos_of(const struct conn *conn);

/* tuning.c */
/* Counts a refusal. @listener is the one that would take the connection, if that is on this host.
 */
bool tuning_allows(struct stack *stack, struct program *program, const struct route *route,
		   const struct address *peer, const struct listener *listener);
/* The part of that which also holds for an open connection through the port. */
bool tuning_allows_route(const struct stack *stack, const struct route *route,
			 const struct address *peer);
/* Applies the settings that are fixed when a connection is opened. */
void tuning_begin(const struct stack *stack, struct conn *conn, const struct route *route);
struct flow_tuning tuning_of(const struct stack *stack, const struct conn *conn);
uint16_t advertised_mss_of(const struct conn *conn);
uint8_t default_ttl(const struct stack *stack, const struct address *peer);
uint8_t ttl_of(const struct stack *stack, const struct conn *conn);
/* The one that it asks for, whatever the peer supports. */
const struct cc_algorithm *algorithm_of(const struct stack *stack, const struct conn *conn);

/* listener.c */
struct listener *listener_find(struct stack *stack, const struct tuple *tuple, bool local);
/* Forgets the connections that have been accepted. Returns how many still wait. */
uint32_t listener_prune(struct stack *stack, struct listener *listener);
bool listener_is_full(struct stack *stack, struct listener *listener);
void listener_enqueue(struct stack *stack, struct listener *listener, struct conn *conn);
/* TCP_DEFER_ACCEPT: keeps a connection out of the queue until listener_admit(). */
void listener_defer(struct listener *listener, struct conn *conn);
void listener_admit(struct stack *stack, struct conn *conn);
/* Leaves new connections to the kernel. */
void listener_retire(struct stack *stack, struct listener *listener);
/* The same, and resets those that wait. */
void listener_stop(struct stack *stack, struct listener *listener);
/* Retires it, and has the handshakes that are under way finish. */
void listener_wind_up(struct stack *stack, struct listener *listener);
/* Takes back the connections that wait. They stay on its `queued` list. */
void listener_seize_queue(struct stack *stack, struct listener *listener);
/* Tells the program of @count of those that it is to fetch as kernel sockets. */
void listener_announce_parked(struct stack *stack, struct listener *listener, uint32_t count);
void listener_close(struct stack *stack, struct listener *listener);
/* Takes @conn off its listener's lists, if it is on one. */
void listener_forget(struct stack *stack, struct conn *conn);

/* adoption.c: whether a process that is attached holds it. */
bool listener_is_attended(const struct listener *listener);

/* gate.c. Each returns false for a connection that is the kernel's. */
bool gate_admits(struct stack *stack, struct listener *listener, const struct tuple *tuple);
/* These hand it back then. The first is for SYN_SENT, and the second may free @conn. */
bool gate_lets_try(struct stack *stack, struct conn *conn);
bool gate_keeps(struct stack *stack, struct conn *conn);

/* handshake.c */
void handshake_arm_timer(struct stack *stack, struct conn *conn);
/* Gives the new flow its first round trip, from the @ack that has ended the handshake. */
void handshake_measure(struct stack *stack, struct conn *conn, const struct segment *ack);
void handshake_learn(struct conn *conn, const struct segment *syn);

/* passive.c. The first returns false to leave the segment to the kernel. */
bool passive_on_syn(struct stack *stack, const struct segment *segment);
/* For an ACK with no connection. Returns the one that its cookie stands for, or NULL. */
struct conn *passive_on_cookie(struct stack *stack, const struct segment *segment);
/* In SYN_RECEIVED. Returns true when the segment has opened it, and has more for the fast path. */
bool passive_input(struct stack *stack, struct conn *conn, const struct segment *segment);
/* Ends the handshake and returns true, if @segment turns out to be of a kernel connection. */
bool passive_yields(struct stack *stack, struct conn *conn, const struct segment *segment);
void passive_on_timer(struct stack *stack, struct conn *conn);

/* active.c: the same in SYN_SENT. */
bool active_input(struct stack *stack, struct conn *conn, const struct segment *segment);
void active_on_timer(struct stack *stack, struct conn *conn);
/* Sends the SYN, or tries again. */
void active_try(struct stack *stack, struct conn *conn);
/* Makes one that has sent nothing yet, or returns NULL. @insist is as for port_take(). */
struct conn *active_open_shared(struct stack *stack, struct program *program,
				const struct opening *opening, bool insist);

/* ports.c */
bool ports_init(struct shared_ports *ports);
/* Sets a local port that is free towards the peer. To @insist is to try every one. */
struct shared_port *port_take(struct stack *stack, struct tuple *tuple, bool local, bool insist);
void port_put(struct stack *stack, struct shared_port *port);
/* The kernel has a connection on it now, so it gets no new ones. */
void port_retire(struct shared_port *port);
/* Gives back those that by @now have long been unused. */
void ports_expire(struct stack *stack, uint64_t now);

/* spares.c */
void spare_start(struct stack *stack, struct conn *conn);
/* Frees it, or starts it if it has been claimed. */
void spare_recall(struct stack *stack, struct conn *conn);
void spares_recall_all(struct stack *stack);

/* cookies.c */
/* Changes the numbers and options of @conn, which has seen a SYN, so that they carry its state. */
void cookie_make(const struct stack *stack, struct conn *conn);
/* Returns whether @ack answers a cookie, and if so the SYN that it stood for. */
bool cookie_open(const struct stack *stack, const struct segment *ack, struct segment *syn);

/* path.c. The flow is not locked, unless a comment says so. */
uint16_t path_checked_mtu(const struct address *peer, uint32_t mtu);
/* The payload of a full segment. */
uint16_t path_segment_size(const struct stack *stack, const struct conn *conn);
/* Makes segments smaller, as they may be too large for a path that sends no ICMP. It is locked. */
void path_suspect_black_hole(const struct stack *stack, struct conn *conn);
/* This may free the connection. */
void path_on_error(struct stack *stack, const struct path_error *error);
/* Starts a new connection from what an earlier one has learnt. */
void path_recall(struct stack *stack, struct conn *conn);
/* Tries a larger MTU again, if it is time. */
void path_review(struct stack *stack, struct conn *conn);

/* local.c. Returns false when the listener cannot take the connection yet. */
bool local_connect(struct stack *stack, struct conn *conn);
/* Leaves the other end on its own. */
void local_part(struct stack *stack, struct conn *conn);

/* handback.c. @socket is the placeholder socket, or -1. This frees @conn if the program has closed
 * it. */
int conn_hand_back(struct stack *stack, struct conn *conn, int socket, enum reason reason);

/* describe.c: shows a received frame to the captures of the user whom it is for. */
void stack_capture(struct stack *stack, const uint8_t *frame, uint32_t length);

/* input.c */
void stack_input(struct stack *stack, uint8_t *frame, uint32_t length);

/* established.c: follows the flow's flags, and runs its timers. This may free @conn. */
void conn_review(struct stack *stack, struct conn *conn);
/* Of a flow. conn->state follows only at a review, and not every FIN causes one. */
enum conn_state state_of_flags(uint64_t flags);

/* What the timers have decided with the flow locked, to be carried out afterwards. */
struct verdict {
	uint64_t deadline;
	bool probe, doubt_next_hop, timed_out;
};

/* send_timer.c. The first four need the flow locked. */
/* The retransmission time-out before any back-off, and how often the present one is doubled. */
uint64_t conn_rto(const struct conn *conn);
uint32_t conn_doublings(const struct conn *conn);
void send_timer_note_progress(struct conn *conn, bool acknowledged);
void send_timer_run(struct stack *stack, struct conn *conn, struct verdict *verdict);
uint64_t backed_off(const struct conn *conn, uint64_t wait, uint32_t doublings);
/* How long it takes to wait out a first try and @retries more, doubling from @first_wait. */
uint64_t time_of_retries(const struct conn *conn, uint64_t first_wait, uint32_t retries);

/* patrol.c */
/* For a locked flow that has stopped sending. Returns whether it needs no alert to start again. */
bool rto_scan_add(struct stack *stack, struct conn *conn);
void rto_scan(struct stack *stack);

/* output.c. The flow, if any, is not locked. */
/* Sends @segment as it is. The captures of @program, which may be NULL, see it. */
void transmit_segment(struct stack *stack, const struct program *program,
		      const struct segment *segment);
/* Fills in all but segment->flags, for a connection that is not synchronized. */
void header_without_flow(const struct stack *stack, const struct conn *conn, uint8_t flags,
			 struct segment *segment);
void send_segment(struct stack *stack, struct conn *conn, uint8_t flags);
/* An old sequence number, which any live peer answers. */
void send_probe(struct stack *stack, struct conn *conn);
/* An ACK for a segment that does not fit (RFC 5961). These two are limited in rate. */
void send_challenge(struct stack *stack, struct conn *conn);
void send_reset_for(struct stack *stack, const struct segment *offender);

#endif
