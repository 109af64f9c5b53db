/*
 * The slow path's TCP: handshakes, timers, congestion control, closing and hand-back. It has no I/O
 * and no clock of its own. Frames, requests and the time go in. Frames come out through the rings
 * in the daemons' shared memory, and everything else through struct stack_io.
 */
#ifndef ACCEL_STACK_H
#define ACCEL_STACK_H

#include "common/abi/control.h"
#include "common/daemons/shm.h"
#include "slowpath/cc/cc.h"
#include "slowpath/tcp/accounts.h"
#include "slowpath/tcp/snapshot.h"
#include "slowpath/tcp/sysctls.h"
#include "slowpath/tcp/time_wait.h"
#include "slowpath/tcp/trim.h"
#include "slowpath/util/id_alloc.h"
#include "slowpath/util/list.h"
#include "slowpath/util/timer.h"

/*
 * Limits on connections: in all states together, in SYN_RECEIVED, and closed by their program but
 * still sending (orphans).
 */
#define MAX_CONNECTIONS (2 * MAX_FLOWS)
#define MAX_HALF_OPEN 16384u
#define MAX_ORPHANS 65536u

enum route_kind {
	ROUTE_NONE,
	ROUTE_ELSEWHERE, /* through another device, or a route that accel cannot follow */
	/* Through an interface that accel serves. */
	ROUTE_NETDEV,
	/* To an address of this host. The kernel opens such connections. */
	ROUTE_LOCAL,
};

/* A route's metrics, named as in ip-route(8). Zero means that the route does not set the metric. */
struct route_metrics {
	uint32_t rto_min_ms;
	uint16_t advmss, initcwnd, initrwnd, reordering;
	uint8_t hoplimit;
	uint8_t congestion;	 /* congctl, as an enum congestion */
	bool congestion_unknown; /* congctl names an algorithm that accel lacks */
	bool congestion_locked, mtu_locked;
	bool unmodelled; /* the route has a metric that only the kernel can honour */
};

struct route {
	enum route_kind kind;
	struct address source, next_hop;
	uint32_t mtu;
	struct route_metrics metrics;
	uint8_t interface; /* with ROUTE_NETDEV: an index of shm->interfaces */
};

/* All that a routing rule can select by. The local address and port may be wildcards. */
struct route_query {
	struct tuple tuple;
	struct socket_origin origin;
	uint8_t tos;
};

struct listen_key {
	struct address address; /* the IPv6 wildcard matches IPv4 too, unless v6_only */
	uint16_t port;
	bool v6_only;
	/* Bound to the network device. */
	bool netdev_only;
	struct socket_origin origin;
	uint64_t
		/*
		 * The SO_COOKIE of the kernel's socket, or 0 if it may be in an SO_REUSEPORT group.
		 */
		cookie;
};

/* One attached program, with all of its processes, as far as TCP is concerned. */
struct program {
	uint32_t index;
	uid_t user; /* the user who attached it */
	struct arena *arena;
	struct rx_allocator *rx_allocator;
	struct id_alloc endpoints; /* each id belongs to a struct owner */
	struct id_alloc accept_queues;
	struct trimming trimming;
	/* A bit for each process slot that has a control connection. */
	uint64_t attached[MAX_PROCESSES / 64];
	struct account *account; /* the account of its user */
	struct list account_link;
	uint64_t serial;
	uint64_t stats[STAT_COUNT]; /* what program_count() has added */
	/* For notify.c: the events of this round, and the endpoints whose events are deferred. */
	uint32_t events, first_deferred;
	struct bitset *deferred;
	struct list throttled_link;
};

/* A request for an outgoing connection, whose ephemeral port acceld may choose, or a takeover. */
struct opening {
	struct tuple tuple;
	struct route route;
	struct tcp_settings settings; /* from the program, and not yet checked */
	struct socket_origin origin;
};

/* How one end of a connection was opened, which decides the firewall rule that applies. */
enum approach {
	APPROACH_IN,
	APPROACH_OUT,
	APPROACH_LOCAL_OUT, /* to a listener on this host, whose end is checked too */
};

#define NO_OBJECTION REASON_COUNT

struct conn;
struct stack;

/*
 * The admission check. Returns the reason why a connection must go through the kernel, or
 * NO_OBJECTION. @program is NULL for a connection that is already open.
 */
typedef enum reason admission_fn(struct stack *stack, struct program *program,
				 const struct tuple *tuple, enum approach approach);

/* All that the stack needs from the outside. The unit tests supply a simulated one. */
struct stack_io {
	void (*route)(struct stack *stack, const struct route_query *query, struct route *route);
	/*
	 * Looks up a neighbour's MAC address. Returns false if it is not known yet, and the answer
	 * then comes through stack_neighbour().
	 */
	bool (*neighbour)(struct stack *stack, uint32_t interface, const struct address *address,
			  struct mac *mac);
	/* Starts or stops the steering to accel of a connection's segments, except for SYNs. */
	bool (*steer_flow)(struct stack *stack, const struct tuple *tuple, uint32_t interface,
			   bool on);
	/* Whether the kernel too would give a client of @address to that listener. May be NULL. */
	bool (*kernel_agrees)(struct stack *stack, const struct listen_key *key,
			      const struct address *address);
	/* Whether a kernel socket is connected with @tuple. May be NULL. */
	bool (*kernel_has)(struct stack *stack, const struct tuple *tuple);
	/* Brings stack->sysctls up to date. May be NULL. */
	void (*refresh_sysctls)(struct stack *stack, uint64_t max_age);
	/* Has the kernel receive @frame on @interface, whether or not its tuple is steered. */
	void (*to_kernel)(struct stack *stack, uint32_t interface, uint8_t *frame, uint32_t length);
	void (*wake_program)(struct program *program, uint32_t ready_set, enum ready_set_sleep how);
	/* Called when the program's last endpoint has been freed. */
	void (*program_idle)(struct program *program);
	/* Returns how many bytes of the program's arena have pages, by the kernel's count. */
	uint64_t (*memory_of)(struct program *program);
	/*
	 * Reserves an ephemeral port on every address, and stores it in *@port. Returns the kernel
	 * socket that holds it, or -1.
	 */
	int (*reserve_port)(struct stack *stack, uint16_t *port);
	/* Closes a kernel socket: one that reserved a port, or that rebuild() made. */
	void (*release_port)(struct stack *stack, int socket);
	/* Rebuilds a connection in a kernel socket. */
	bool (*rebuild)(struct stack *stack, struct snapshot *end);
	/* Gives that socket a segment, as if from its peer. Returns false to leave it to
	 * to_kernel(). */
	bool (*replay)(struct stack *stack, const struct snapshot *end, const uint8_t *frame,
		       uint32_t length);
	/* Lets go of conn->way_back.muted. With @lives_on, a rebuilt socket has its connection. */
	void (*release_muted)(struct stack *stack, struct conn *conn, bool lives_on);
	/* Waits for the reset that has just been injected into @socket, and discards its error. */
	void (*clear_error)(int socket);
	void (*reset_on_close)(int socket);
};

#define PATH_MEMORIES 256

/* A path MTU that ICMP has reported, remembered for later connections to the same peer. */
struct path_memory {
	struct address peer;
	uint64_t learnt_at;
	uint16_t mtu;
};

/* The ephemeral ports that outgoing connections share (ports.c). */
struct shared_ports {
	uint32_t round;	      /* how many ports are reserved before any is used again */
	struct list rotation; /* the ports in the order in which they will be used */
	struct list unused;   /* the ports with no connection, longest unused first */
	/*
	 * The records have an array of their own. Allocated one by one, they would keep heap pages
	 * of freed connections resident.
	 */
	struct shared_port *records;
	struct list free_records;
	uint32_t touched; /* the records from this index on have never been used */
	struct timer timer;
};

/* What the limits and decisions of acceld go by. Change a member only with stack_count(). */
struct stack_counts {
	uint64_t connections; /* in any state, including the three below */
	uint64_t connections_half_open, connections_orphaned, connections_time_wait;
	uint64_t ports_reserved; /* local ports held for outgoing connections */
	uint64_t ports_shared;	 /* of those, held by sockets of acceld */
};

/* Adds @change to a member of stack->counts, and copies the sum to the gauge of the same name. */
#define stack_count(stack, name, change) \
	stat_set((stack)->stats, name, (stack)->counts.name += (change))

struct stack {
	const struct stack_io *io;
	struct daemon_shm *shm;
	struct stats *stats;
	struct stack_counts counts;
	uint64_t pending_bytes; /* the payload that is kept for pending connections (pending.c) */
	uint64_t now;
	bool fast_path_needed; /* the caller wakes the fast path, and clears this */
	/* Acceld takes no new connections, and lets every handshake finish. */
	bool draining;

	const struct cc_algorithm *cc; /* NULL unless the operator has chosen one */
	uint64_t time_wait;
	uint8_t secret[16];

	/* Refreshed before a connection is opened and before timers run. */
	struct sysctls sysctls;
	uint32_t hop_limits[MAX_INTERFACES];

	admission_fn *admission; /* NULL admits every connection */
	/* How many buckets of `conns` stack_review() has yet to search. */
	uint32_t buckets_to_review;

	uint64_t resets_allowed_at; /* the rate limit on resets for stray segments */

	struct conn **conns;	      /* a hash table, by tuple */
	struct listener **listeners;  /* a table of lists, by TCP port */
	struct id_alloc flows;	      /* each flow id belongs to a struct conn */
	uint32_t next_flow_to_trim;   /* trimming has yet to look at the flows below this id */
	uint32_t next_losses_to_trim; /* likewise, for their pages of struct losses */
	struct timers timers;
	struct path_memory paths[PATH_MEMORIES];
	struct list unresolved; /* connections that wait for their next hop's MAC address */
	struct time_wait_table time_waits;
	struct list spares;
	struct list throttled_programs; /* programs near or over EVENTS_PER_ROUND (notify.c) */
	struct shared_ports ports;
	struct accounts accounts;
	struct captures captures;
	uint64_t programs_made;
	struct timer rto_scan_timer;
	struct timer routes_timer;    /* repeats stack_routes_changed() after a failed hand-back */
	struct bitset rto_scan_flows; /* the flows for rto_scan(), some of which may have ended */
};

/* The caller has zeroed @stack, and then set the fields from `cc` to `secret`. */
bool stack_init(struct stack *stack, struct daemon_shm *shm, const struct stack_io *io);
void stack_free(struct stack *stack);
/* Brings stack->sysctls up to date, which usually takes one system call. */
void stack_refresh_sysctls(struct stack *stack, uint64_t max_age);
/* Whether the operator's algorithm needs ECN, for which the kernel's SYNs do not ask. */
bool stack_lacks_ecn(const struct stack *stack);
void program_init(struct program *program, struct stack *stack, uint32_t index,
		  struct arena *arena);
void program_free(struct program *program);
void program_set_user(struct program *program, uid_t user);
/*
 * Adds @amount to one of the daemon's counters, and to the same counter of @program, which may be
 * NULL.
 */
void program_add(struct stack *stack, struct program *program, enum stat_id id, int amount);
#define program_count(stack, program, name, amount) program_add(stack, program, STAT_##name, amount)
/* @first is the counter of the first reason: STAT_handed_back_stdio or STAT_kernel_stdio. */
#define program_count_reason(stack, program, first, reason) \
	program_add(stack, program, (first) + (reason), 1)
/* Reads the counters of @program. Its `connections` counts only synchronized ones. */
void program_read_stats(const struct program *program, uint64_t stats[STAT_COUNT]);
/*
 * Describes a socket for a listing, except for entry->entry. Returns false if accel serves no
 * socket at @endpoint.
 */
bool stack_describe(struct stack *stack, struct program *program, uint32_t endpoint,
		    struct socket_entry *entry);

/* The caller sets stack->now before it calls any function below. */

/*
 * Runs one round: handles the flows and frames that the fast path has passed on, and the timers
 * that are due.
 */
void stack_serve(struct stack *stack);
bool stack_has_work(struct stack *stack);
/* Handles what a program has posted to the slow path. */
void stack_serve_program(struct stack *stack, struct program *program);
/* Closes @endpoint if no process holds it, and else tells the ready sets that watch it. */
void stack_review_endpoint(struct stack *stack, struct program *program, uint32_t endpoint);
/* Releases the sockets and chunks that a dead process held. The caller has cleared its token. */
void stack_release_holder(struct stack *stack, struct program *program, uint32_t slot);
/* Closes all sockets of @program, once its last process is gone. */
void stack_release_all(struct stack *stack, struct program *program);

/*
 * Reattaches the arena of a new @program that an earlier acceld served. Returns false if some of
 * its sockets could not be accounted for.
 */
bool stack_reattach(struct program *program);
bool program_has_connections(const struct program *program);
/* Stops the listeners that are held only by processes that have not rejoined. */
void stack_review_listeners(struct stack *stack, struct program *program);

/* Creates a listener. This and the next return its endpoint, or a negative errno. */
int stack_listen(struct stack *stack, struct program *program, const struct listen_key *key,
		 uint32_t backlog, uint64_t cookie, const struct tcp_settings *settings);
/* For listen() on a socket that has @endpoint, and may have been shut down since. */
int stack_listen_again(struct stack *stack, struct program *program, uint32_t endpoint,
		       const struct listen_key *key, uint32_t backlog, uint64_t cookie);
/*
 * Opens the oldest pending connection of the listener at @endpoint in @program's arena. Returns its
 * endpoint, -EAGAIN if there is none, or -EINVAL.
 */
int stack_accept(struct stack *stack, struct program *program, uint32_t endpoint);
/* Does what REQUEST_RETIRE asks for. Returns 0, or -EINVAL if @endpoint is no listener. */
int stack_retire(struct stack *stack, struct program *program, uint32_t endpoint);
/*
 * Finds the route for an outgoing connection, and fills in the local address if that is a wildcard.
 * Returns 0, CONTROL_ON_THIS_HOST, or CONTROL_USE_KERNEL if accel cannot serve it.
 */
int stack_plan_connect(struct stack *stack, struct program *program, struct opening *opening);
/* Puts a planned connection to the admission check, and counts a refusal. */
bool stack_may_connect(struct stack *stack, struct program *program, const struct tuple *tuple);
/* Whether a new connection may have @tuple. */
bool stack_tuple_is_free(struct stack *stack, const struct tuple *tuple);
/*
 * Starts an outgoing connection, and returns its endpoint or a negative errno. @reservation is a
 * kernel socket that keeps the local port taken. On success the stack owns it, and finally passes
 * it to release_port().
 */
int stack_connect(struct stack *stack, struct program *program, const struct tuple *tuple,
		  const struct route *route, const struct tcp_settings *settings, int reservation);
/*
 * Records the properties of a connection's placeholder socket, in case a hand-back has to make a
 * new socket.
 */
void stack_set_origin(struct program *program, uint32_t endpoint,
		      const struct socket_origin *origin);
/* As stack_connect(), from a shared ephemeral port (ports.c). */
int stack_connect_shared(struct stack *stack, struct program *program,
			 const struct opening *opening);
/* Prepares a connection through the network device, for the process in @slot to claim later. */
bool stack_make_spare(struct stack *stack, struct program *program, uint32_t slot,
		      const struct opening *opening, struct spare *spare);
int stack_info(struct stack *stack, struct program *program, uint32_t endpoint,
	       struct conn_info *whole);
/* Hands a connection back to the kernel, in a new socket. Returns 0 or a negative errno. */
int stack_hand_back(struct stack *stack, struct program *program, uint32_t endpoint,
		    enum reason reason);
/*
 * Returns the kernel socket that has replaced a connection's placeholder, or a negative errno. The
 * stack keeps its descriptor, for the other holders.
 */
int stack_collect(struct program *program, uint32_t endpoint);

/* A neighbour's address is known or has changed. @mac is NULL when it could not be found. */
void stack_neighbour(struct stack *stack, uint32_t interface, const struct address *address,
		     const struct mac *mac);
void stack_routes_changed(struct stack *stack);
/*
 * After the firewall has changed, these two hand back every connection that the admission check now
 * refuses. Each call of stack_review() hands back at most one. Both return whether to call
 * stack_review() (again).
 */
bool stack_begin_review(struct stack *stack);
bool stack_review(struct stack *stack);
/*
 * Ends the oldest TIME_WAIT connection that holds a placeholder socket, which frees its port.
 * Returns false if there is none.
 */
bool stack_shed_port(struct stack *stack);
/* Makes the flows consistent after the fast path has died, and releases the locks that it held. */
void stack_fast_path_died(struct stack *stack);
/* Resumes all flows. Call it once the new fast path has been sent the programs' arenas. */
void stack_fast_path_started(struct stack *stack);
/* Resets every connection and stops every listener. */
void stack_abort_all(struct stack *stack);

#endif
