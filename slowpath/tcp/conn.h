/* Connections and listeners, as the files of the slow path's TCP share them. */
#ifndef ACCEL_CONN_H
#define ACCEL_CONN_H

#include "slowpath/tcp/stack.h"

#define RECEIVE_SCALE 8
#define INITIAL_RTO SECOND
#define SMALLEST_PEER_MSS 64
/* The most that a stream can hold in whole chunks. */
#define LARGEST_BUFFER (STREAM_MAX - LARGE_CHUNK)
/* Linux's defaults for the timer's bounds. */
#define MIN_RTO (200 * MILLISECOND)
#define MAX_RTO (120 * SECOND)

/* A SYN cookie is valid for one to two of these periods. */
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

/* The owner of an endpoint. It is the first member of both struct conn and struct listener. */
struct owner {
	struct program *program; /* NULL while there is no endpoint */
	uint32_t endpoint;
	bool is_listener;
	struct tcp_settings settings;
};

struct listener {
	struct owner owner;
	struct listen_key key;
	struct listener *next; /* the next listener on the same port */
	uint64_t cookie;       /* the SO_COOKIE of the kernel's socket */
	bool enlisted;	       /* it is in stack->listeners, and takes new connections */
	/*
	 * The places in the accept queue, its index in the arena, and a trusted copy of its tail.
	 */
	uint32_t backlog, queue, produced;
	uint32_t half_open_count, awaiting_data_count;
	uint64_t cookie_sent_at; /* when it last sent a SYN cookie */
	struct list half_open;
	struct list awaiting_data; /* established connections that TCP_DEFER_ACCEPT holds back */
	/* The accept queue, oldest first; some may have been accepted already. */
	struct list queued;

	/*
	 * The ring of siblings, and their leader (siblings.c). With none, both are this listener.
	 */
	struct listener *next_sibling, *leader;
	struct list pending; /* of the leader: the siblings' common accept queue, oldest first */
	uint32_t pending_count;
};

/* One step round the ring of siblings. Returns NULL once it is back at @first. */
static inline struct listener *sibling_after(const struct listener *at,
					     const struct listener *first)
{
	return at->next_sibling == first ? NULL : at->next_sibling;
}

static inline bool listener_is_shared(const struct listener *listener)
{
	return listener->next_sibling != listener;
}

static inline struct accept_queue *listener_queue(const struct listener *listener)
{
	return &listener->owner.program->arena->accept_queues[listener->queue];
}

/*
 * A connection is in use in two ways, and is freed when both have ended.
 *
 * The network uses it until its state is CONN_CLOSED. For that long it is in the table, and its
 * segments are steered to accel. If the program finishes with it during TIME_WAIT, a struct
 * time_wait takes its place.
 *
 * A program uses it from connect(), or from the end of a passive handshake, until it has been
 * closed and has nothing left to send. For that long it has an endpoint and, once established, a
 * flow. The flow keeps unread bytes after a reset and through TIME_WAIT.
 */
struct conn {
	struct owner owner;
	struct tuple tuple;
	enum conn_state state;
	struct conn *hash_next;
	struct timer timer;
	struct list link; /* on a list of its listener or of the stack, by state */
	struct listener *listener;
	struct pending *pending; /* in SYN_RECEIVED: set once the handshake is over (pending.c) */
	uint32_t ticket;	 /* its place in the accept queue */
	struct flow *flow;
	struct account *account;
	struct shared_port *port; /* the shared ephemeral port that it uses, or NULL */
	int reservation;	  /* the placeholder socket, if that reserves the port, or -1 */
	int replacement; /* after hand-back: a new socket, kept for every holder to fetch; or -1 */
	struct way_back way_back;
	struct socket_origin origin;
	/* A chain with unread bytes from an earlier acceld (reattach.c). */
	uint32_t tombstone_chunks;
	uint16_t spare_for; /* in SYN_SENT: the slot of the process that may yet claim it, or 0 */
	/*
	 * `closed`: by the program. `deferred`: TCP_DEFER_ACCEPT
	 * has held back its final ACK. `collected`: a process has fetched `replacement`.
	 */
	bool closed, deferred, handed_back, collected;
	bool orphan;
	bool counted;	    /* included in its program's counter `connections` */
	bool awaiting_data; /* established, but TCP_DEFER_ACCEPT keeps it from the accept queue */
	bool simultaneous;  /* in SYN_SENT: the peer's own SYN has come */

	uint8_t interface; /* an index of shm->interfaces */
	struct address next_hop;
	uint16_t route_mtu, path_mtu; /* the second is from ICMP, or 0 */
	/* A limit on the MSS that time-outs suggest (RFC 4821), or 0. */
	uint16_t black_hole_mss;
	uint64_t path_mtu_at;
	struct route_metrics metrics;
	int soft_error;

	/*
	 * The state from which the slow path builds segments while the connection has no active
	 * flow.
	 */
	struct mac peer_mac;
	uint32_t snd_nxt, rcv_nxt;
	uint32_t ts_offset, ts_recent, ts_recent_at;
	uint32_t snd_wnd;
	uint16_t own_mss, peer_mss;
	uint32_t default_receive_buffer; /* by tcp_rmem, when it was opened */
	/* The largest receive window that the handshake offers. */
	uint16_t first_window;
	uint8_t options, snd_scale, rcv_scale;
	uint8_t syns_sent;
	bool untimed; /* the handshake gives no RTT sample */
	bool ecn;
	uint32_t challenged_at;

	uint64_t opened_at, heard_at;
	uint64_t waiting_since; /* for an ACK, or for the peer's FIN in FIN_WAIT_2 */
	uint64_t first_retry_at;
	uint64_t probed_at; /* the time of the last keep-alive probe */
	/* Time-outs since the last progress; probes since the last segment. */
	uint32_t retries, probes;
	uint32_t backoff;	   /* doublings of the timer since the last round-trip sample */
	uint32_t rto_min, rto_max; /* by the sysctls, when it was opened */
	bool probing;		   /* the retries so far were probes of a closed window */
	/* The flow's snd_una, rcv_nxt and count of recoveries at the last review. */
	uint32_t una_seen, rcv_seen, recoveries_seen;
	uint64_t bytes_acked, bytes_received; /* totals up to una_seen and rcv_seen */
	const struct cc_algorithm *algorithm;
	union cc_state cc;
};

static inline struct endpoint *owner_endpoint(const struct owner *owner)
{
	return &owner->program->arena->endpoints[owner->endpoint];
}

/*
 * The program that @conn belongs to, which in SYN_RECEIVED is the listener's. NULL once the program
 * is done with it.
 */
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
/*
 * Sets bits in the endpoint's status, sets its error unless @error is 0, and wakes the threads that
 * wait for it.
 */
void owner_report(struct stack *stack, struct owner *owner, uint32_t status, int error);
/* The connection at @endpoint, or NULL if there is none or the program has closed it. */
struct conn *conn_of_endpoint(struct program *program, uint32_t endpoint);
struct tcp_settings settings_checked(const struct tcp_settings *untrusted);

/* notify.c */
/* Notifies the ready sets that watch @endpoint, now or in a later round. */
void program_notify(struct stack *stack, struct program *program, uint32_t endpoint);
void deferred_events_deliver(struct stack *stack);
void deferred_events_free(struct program *program);

/* conn.c */
struct conn *conn_find(struct stack *stack, const struct tuple *tuple);
/* Initialises @conn without adding it to the table. */
void conn_init(struct stack *stack, struct conn *conn, const struct tuple *tuple,
	       const struct route *route, const struct tcp_settings *settings);
struct conn *conn_create(struct stack *stack, const struct tuple *tuple, const struct route *route,
			 const struct tcp_settings *settings, enum conn_state state);
/*
 * Closes @conn on the network, without sending anything. @error is reported to the program, unless
 * it is 0. This may free @conn.
 */
void conn_end(struct stack *stack, struct conn *conn, int error);
/* As conn_end(), but reports @status. For a hand-back, @conn may be CONN_CLOSED already. */
void conn_finish(struct stack *stack, struct conn *conn, uint32_t status, int error);
/* Sends a reset, and then calls conn_end(). */
void conn_abort(struct stack *stack, struct conn *conn, int error);
void conn_on_reset(struct stack *stack, struct conn *conn);
void conn_enter_time_wait(struct stack *stack, struct conn *conn);
/*
 * Releases whichever has reserved a local port: @reservation unless it is -1, and @port unless it
 * is NULL.
 */
void release_local_port(struct stack *stack, int reservation, struct shared_port *port);
/* Handles the program's close(). This may free @conn. */
void conn_close(struct stack *stack, struct conn *conn);

/* flow.c */
bool flow_create(struct stack *stack, struct conn *conn);
/*
 * Makes @bytes, which end at rcv_nxt, the start of a new flow's receive stream. The flow is locked.
 * Returns false for lack of chunks.
 */
bool flow_put_unread(struct stack *stack, struct conn *conn, const uint8_t *bytes, uint32_t length);
/* Hands the flow to the fast path, which then sends and receives for it. */
void flow_activate(struct stack *stack, struct conn *conn);
/*
 * Takes the flow from the fast path, and copies into @conn what the slow path needs to send
 * segments itself.
 */
void flow_deactivate(struct stack *stack, struct conn *conn);
/*
 * Finishes or undoes the step on this flow in which a fast path may have died. No fast path is
 * running.
 */
void flow_mend(struct conn *conn);
void flow_destroy(struct stack *stack, struct conn *conn);
void flow_apply_settings(struct stack *stack, struct conn *conn);
/* Asks the fast path to look at @flow. */
void flow_kick(struct stack *stack, const struct flow *flow);
/* Sets @flags and has the fast path act on them. */
void flow_request(struct stack *stack, struct flow *flow, uint64_t flags);
uint32_t receive_buffer_of(const struct conn *conn);
uint32_t first_window_of(const struct conn *conn);
uint8_t tos_of(const struct conn *conn);

/* tuning.c */
/*
 * Whether accel can honour the sysctls and route metrics for a new connection. It counts a refusal.
 * @listener is the one that would take the connection, or NULL if that is on another host.
 */
bool tuning_allows(struct stack *stack, struct program *program, const struct route *route,
		   const struct address *peer, const struct listener *listener);
/*
 * The part of tuning_allows() that also applies to an open connection through the network device.
 */
bool tuning_allows_route(const struct stack *stack, const struct route *route,
			 const struct address *peer);
/* The part that does not concern the handshake, and so applies to a takeover. */
bool tuning_allows_path(const struct stack *stack, const struct route *route,
			const struct address *peer);
/* Applies the settings that are fixed when a connection is opened. */
void tuning_begin(const struct stack *stack, struct conn *conn, const struct route *route);
struct flow_tuning tuning_of(const struct stack *stack, const struct conn *conn);
uint16_t advertised_mss_of(const struct conn *conn);
uint8_t default_ttl(const struct stack *stack, uint32_t interface, const struct address *peer);
uint8_t ttl_of(const struct stack *stack, const struct conn *conn);
/* The congestion control that @conn asks for, before it is known whether the peer supports ECN. */
const struct cc_algorithm *algorithm_of(const struct stack *stack, const struct conn *conn);

/* listener.c */
/* Gives a zeroed listener its empty lists. */
void listener_init(struct listener *listener);
/* The listener at @endpoint, or NULL. */
struct listener *listener_of_endpoint(struct program *program, uint32_t endpoint);
/* These two add to stack->listeners and remove from it. */
void listener_enlist(struct stack *stack, struct listener *listener);
void listener_delist(struct stack *stack, struct listener *listener);
struct listener *listener_find(struct stack *stack, const struct tuple *tuple);
/*
 * Drops the connections that have been accepted from listener->queued. Returns how many still wait.
 */
uint32_t listener_prune(struct stack *stack, struct listener *listener);
bool listener_is_full(struct stack *stack, struct listener *listener);
void listener_enqueue(struct stack *stack, struct listener *listener, struct conn *conn);
/* TCP_DEFER_ACCEPT: keeps a connection out of the queue until listener_admit(). */
void listener_defer(struct listener *listener, struct conn *conn);
void listener_admit(struct stack *stack, struct conn *conn);
/* Has the listener and its siblings leave new connections to the kernel's listener. */
void listener_retire(struct stack *stack, struct listener *listener);
/*
 * Ends this arena's part in the listener. Unless siblings carry on, that retires it and resets the
 * connections that wait to be accepted.
 */
void listener_stop(struct stack *stack, struct listener *listener);
/* The kernel's socket has stopped listening, which stops all siblings. */
void listener_shut_down(struct stack *stack, struct listener *listener);
/* Resets @conn, which is on listener->queued and no longer in the arena's accept queue. */
void listener_refuse(struct stack *stack, struct conn *conn);
/* As listener_retire(), and prompts the peers of unfinished handshakes to complete them. */
void listener_wind_up(struct stack *stack, struct listener *listener);
/*
 * Empties the accept queue in the arena. The connections that waited there stay on
 * listener->queued.
 */
void listener_take_queue(struct stack *stack, struct listener *listener);
/* As listener_take_queue(), and also drops the unfinished handshakes. */
void listener_seize_queue(struct stack *stack, struct listener *listener);
/*
 * Tells the program that @count of the listener's clients await it as kernel sockets, after a
 * drain.
 */
void listener_notify_parked(struct stack *stack, struct listener *listener, uint32_t count);
void listener_close(struct stack *stack, struct listener *listener);
/* Takes @conn off its listener's lists, if it is on one. */
void listener_forget(struct stack *stack, struct conn *conn);

/* siblings.c */
/* Makes @listener a sibling of another arena's that has the same kernel socket, if there is one. */
bool siblings_join(struct stack *stack, struct listener *listener);
void siblings_leave(struct stack *stack, struct listener *listener);
/* Tells each sibling's arena how many connections are pending, and wakes it if @has_grown. */
void siblings_publish(struct stack *stack, struct listener *leader, bool has_grown);
/* For a drain: moves the connections that are pending on @listener to its arena's accept queue. */
void siblings_flush(struct stack *stack, struct listener *listener);

/* pending.c */
/* Makes @conn pending, at the @ack that ends its handshake. With no memory it does nothing. */
void pending_begin(struct stack *stack, struct conn *conn, const struct segment *ack);
/*
 * Takes the flow and the endpoint from @conn, which is on listener->queued, and makes it pending.
 * Returns false, and leaves it there, if it has ended. Otherwise it may free @conn.
 */
bool pending_from_queued(struct stack *stack, struct conn *conn);
void pending_input(struct stack *stack, struct conn *conn, const struct segment *segment);
/* Opens @conn in @listener's arena. On failure it resets and frees @conn. */
bool pending_assign(struct stack *stack, struct conn *conn, struct listener *listener);
/* Only for listener_forget(). */
void pending_free(struct stack *stack, struct conn *conn);

/* reattach.c: whether a process that has a control connection holds @listener. */
bool listener_is_attended(const struct listener *listener);

/* admission.c. Each returns false for a connection that must go through the kernel. */
bool admission_allows_syn(struct stack *stack, struct listener *listener,
			  const struct tuple *tuple);
/*
 * These two also hand a refused connection back. The first is for SYN_SENT. The second is for an
 * open connection, and may free @conn.
 */
bool admission_allows_connect(struct stack *stack, struct conn *conn);
bool admission_keeps(struct stack *stack, struct conn *conn);

/* handshake.c */
void handshake_arm_timer(struct stack *stack, struct conn *conn);
/* Gives the new flow its first RTT sample, from the @ack that has ended the handshake. */
void handshake_measure(struct stack *stack, struct conn *conn, const struct segment *ack);
/* The time since our only SYN or SYN-ACK, or 0 if that is no RTT sample. */
uint32_t handshake_round_trip(const struct stack *stack, const struct conn *conn);
/* Gives the new flow its first RTT @sample, unless that is 0. */
void handshake_seed_rtt(struct conn *conn, uint32_t sample);
void handshake_learn(struct conn *conn, const struct segment *syn);

/* passive.c. passive_on_syn() returns false to leave the segment to the kernel. */
bool passive_on_syn(struct stack *stack, const struct segment *segment);
/*
 * For an ACK that matches no connection: if it answers a SYN cookie, returns a new connection in
 * SYN_RECEIVED, and otherwise NULL.
 */
struct conn *passive_on_cookie(struct stack *stack, const struct segment *segment);
/*
 * Handles a segment in SYN_RECEIVED. Returns true if it has completed the handshake and also has
 * data or a FIN for the fast path.
 */
bool passive_input(struct stack *stack, struct conn *conn, const struct segment *segment);
/* Ends the handshake and returns true, if @segment turns out to be of a kernel connection. */
bool passive_yields(struct stack *stack, struct conn *conn, const struct segment *segment);
void passive_on_timer(struct stack *stack, struct conn *conn);

/* active.c. active_input() is passive_input()'s counterpart for SYN_SENT. */
bool active_input(struct stack *stack, struct conn *conn, const struct segment *segment);
void active_on_timer(struct stack *stack, struct conn *conn);
/* Sends the SYN, or tries again. */
void active_try(struct stack *stack, struct conn *conn);
/*
 * Creates a connection on a shared port, without sending its SYN. Returns NULL on failure. @insist
 * is as for port_take().
 */
struct conn *active_open_shared(struct stack *stack, struct program *program,
				const struct opening *opening, bool insist);

/*
 * takeover.c. The first step steers the tuple, so that no segment is lost while the caller mutes
 * and reads the kernel's socket. It returns NULL if that cannot be done now. One of the next two
 * must follow before any other call into the stack.
 */
struct conn *takeover_begin(struct stack *stack, struct program *program,
			    const struct opening *opening);
void takeover_cancel(struct stack *stack, struct conn *conn);
/* Returns the endpoint, and then owns @way_back. Otherwise it cancels, and returns -ENOBUFS. */
int takeover_finish(struct stack *stack, struct program *program, struct conn *conn,
		    const struct kernel_tcp *state, struct way_back way_back);
/* Lets go of the muted socket, if @conn has one. @lives_on is as in struct stack_io. */
void takeover_release_socket(struct stack *stack, struct conn *conn, bool lives_on);

/* ports.c */
bool ports_init(struct shared_ports *ports);
/*
 * Chooses a shared port that is free towards the peer, and stores its number in @tuple. With
 * @insist it tries every port before it returns NULL.
 */
struct shared_port *port_take(struct stack *stack, struct tuple *tuple, bool insist);
void port_put(struct stack *stack, struct shared_port *port);
/* Gives @port no new connections, because a hand-back has left the kernel with one on it. */
void port_retire(struct shared_port *port);
/* Releases the ports that have been unused for long enough at @now. */
void ports_expire(struct stack *stack, uint64_t now);

/* spares.c */
void spare_start(struct stack *stack, struct conn *conn);
/* Frees a spare, or starts its handshake if a process has claimed it. */
void spare_recall(struct stack *stack, struct conn *conn);
void spares_recall_all(struct stack *stack);

/* cookies.c */
/*
 * Turns the sequence number and timestamp of @conn, which has seen a SYN, into a SYN cookie that
 * carries its state.
 */
void cookie_make(const struct stack *stack, struct conn *conn);
/* Returns whether @ack answers a SYN cookie. If so, fills in the @syn that the cookie stood for. */
bool cookie_open(const struct stack *stack, const struct segment *ack, struct segment *syn);

/* path.c */
void path_find_route(struct stack *stack, const struct tuple *tuple,
		     const struct socket_origin *origin, const struct tcp_settings *settings,
		     struct route *route);
uint16_t path_checked_mtu(const struct address *peer, uint32_t mtu);
/* The payload of a full segment. */
uint16_t path_segment_size(const struct stack *stack, const struct conn *conn);
/* Lowers the MSS, since the path may drop large segments and send no ICMP. */
void path_suspect_black_hole(const struct stack *stack, struct conn *conn);
/*
 * Moves @conn to its present route. If there is none that leaves by the interface on which its
 * segments are steered, it goes to the kernel. This may free @conn, if the program has closed it.
 */
void path_follow_route(struct stack *stack, struct conn *conn);
/* Handles an ICMP error. This may free the connection that it concerns. */
void path_on_error(struct stack *stack, const struct path_error *error);
/* Gives a new connection the path MTU that an earlier one to the same peer has learnt. */
void path_recall(struct stack *stack, struct conn *conn);
/* Forgets a path MTU that has expired, so that larger segments are tried again. */
void path_review(struct stack *stack, struct conn *conn);

/*
 * handback.c: moves @conn into a new kernel socket. Returns 0 or a negative errno. This frees @conn
 * if the program has closed it.
 */
int conn_hand_back(struct stack *stack, struct conn *conn, enum reason reason);
/* Has the kernel keep TIME_WAIT for @conn, which was taken over and has just finished. */
void conn_hand_back_time_wait(struct stack *stack, struct conn *conn);

/* describe.c: copies a received frame to the captures of the user whose program it is for. */
void stack_capture(struct stack *stack, const uint8_t *frame, uint32_t length);

/* input.c */
void stack_input(struct stack *stack, uint32_t interface, uint8_t *frame, uint32_t length);

/*
 * established.c: a review updates @conn from its flow's flags, calls congestion control, and runs
 * the timers. This may free @conn.
 */
void conn_review(struct stack *stack, struct conn *conn);
/*
 * The TCP state that a flow's flags imply. conn->state may lag behind: it changes only in a review,
 * and not every FIN causes one.
 */
enum conn_state state_of_flags(uint64_t flags);

/* What the timers have decided with the flow locked, to be carried out afterwards. */
struct verdict {
	uint64_t deadline;
	bool probe, doubt_next_hop, timed_out;
};

/* send_timer.c */
/* The RTO before any back-off, and how many times it is doubled at present. */
uint64_t conn_rto(const struct conn *conn);
uint32_t conn_doublings(const struct conn *conn);
void send_timer_note_progress(struct conn *conn, bool acknowledged);
void send_timer_run(struct stack *stack, struct conn *conn, struct verdict *verdict);
uint64_t backed_off(const struct conn *conn, uint64_t wait, uint32_t doublings);
/* How long it takes to wait out a first try and @retries more, doubling from @first_wait. */
uint64_t time_of_retries(const struct conn *conn, uint64_t first_wait, uint32_t retries);

/* rto_scan.c */
/*
 * Offers the scan a flow that has stopped sending. Returns whether the scan has taken it, so
 * that the fast path need not alert acceld when it sends again.
 */
bool rto_scan_add(struct stack *stack, struct conn *conn);
void rto_scan(struct stack *stack);

/* output.c */
/* Sends @segment as it is. The captures of @program, which may be NULL, see it. */
void transmit_segment(struct stack *stack, const struct program *program,
		      const struct segment *segment);
/* Fills in a header, except for segment->flags, for a connection that has no active flow. */
void header_without_flow(const struct stack *stack, const struct conn *conn, uint8_t flags,
			 struct segment *segment);
void send_segment(struct stack *stack, struct conn *conn, uint8_t flags);
/*
 * Sends a keep-alive or zero-window probe: an ACK with an old sequence number, which any live peer
 * answers.
 */
void send_probe(struct stack *stack, struct conn *conn);
/* Sends a challenge ACK (RFC 5961). It and send_reset_for() are rate-limited. */
void send_challenge(struct stack *stack, struct conn *conn);
void send_reset_for(struct stack *stack, const struct segment *offender);

#endif
