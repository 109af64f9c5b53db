/*
 * The slow path's TCP, with no I/O and no clock of its own. Frames, requests and the time go in;
 * frames come out through the core's rings, and all else through struct stack_io.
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

/* Connections in all states together, and in each of the states that no program accounts for. */
#define MAX_CONNECTIONS (2 * MAX_FLOWS)
#define MAX_HALF_OPEN 16384u
#define MAX_ORPHANS 65536u

enum route_kind {
	ROUTE_NONE,
	ROUTE_ELSEWHERE, /* not through our port, or not one that accel can follow */
	ROUTE_NETDEV,
	ROUTE_LOCAL,
};

/* Named as in ip-route(8). Zero means that the route does not have it. */
struct route_metrics {
	uint32_t rto_min_ms;
	uint16_t advmss, initcwnd, initrwnd, reordering;
	uint8_t hoplimit;
	uint8_t congestion;	 /* congctl, as an enum congestion */
	bool congestion_unknown; /* congctl names an algorithm that accel lacks */
	bool congestion_locked, mtu_locked;
	bool unmodelled; /* it has a metric that only the kernel can honour */
};

struct route {
	enum route_kind kind;
	struct address source, next_hop;
	uint32_t mtu;
	struct route_metrics metrics;
};

struct listen_key {
	struct address address; /* the IPv6 wildcard matches IPv4 too, unless v6_only */
	uint16_t port;
	bool v6_only;
	bool port_only; /* bound to the device, so not for connections inside this host */
	struct socket_origin origin;
	uint64_t
		cookie; /* of the kernel's socket, or 0 if it may be one of an SO_REUSEPORT group */
};

/* One program, as far as TCP is concerned. */
struct program {
	uint32_t index;
	uid_t user; /* who attached it */
	struct arena *arena;
	struct rx_allocator *rx_allocator;
	struct id_alloc endpoints; /* owned by a struct owner */
	struct id_alloc accept_queues;
	struct trimming trimming;
	uint64_t attached[MAX_PROCESSES / 64]; /* the slots whose processes we are in touch with */
	struct account *account;	       /* its user's */
	struct list account_link;
	uint64_t serial;
	uint64_t stats[STAT_COUNT]; /* what program_count() has added */
	/* notices.c */
	uint32_t marks, first_postponed;
	struct bitset *postponed;
	struct list creditor;
};

/* An outgoing connection whose local port is ours to choose. */
struct opening {
	struct tuple tuple;
	struct route route;
	struct tcp_settings settings; /* not yet checked */
	struct socket_origin origin;
};

/* One end of a connection, by how it was opened. */
enum approach {
	APPROACH_IN,
	APPROACH_OUT,
	APPROACH_LOCAL_OUT, /* to a listener on this host, whose end is judged too */
};

#define NO_OBJECTION REASON_COUNT

struct stack;

/* Says why a connection must be the kernel's. @program is NULL for one that is open already. */
typedef enum reason admission_fn(struct stack *stack, struct program *program,
				 const struct tuple *tuple, enum approach approach);

struct stack_io {
	/* @source may be a wildcard. */
	void (*route)(struct stack *stack, const struct address *source,
		      const struct address *destination, struct route *route);
	/* Returns false if not known yet. Then stack_neighbour() follows. */
	bool (*neighbour)(struct stack *stack, const struct address *address, struct mac *mac);
	/* Start or stop receiving a connection's, or a listener's, segments. Listeners may share a
	 * key. */
	bool (*steer_flow)(struct stack *stack, const struct tuple *tuple, bool on);
	bool (*steer_listener)(struct stack *stack, const struct listen_key *key, bool on);
	/* Until that time, also receive the segments for @key that no connection claims. */
	void (*steer_cookies)(struct stack *stack, const struct listen_key *key, uint64_t until);
	/* Whether the kernel too would give a client of @address to that listener. May be NULL. */
	bool (*kernel_agrees)(struct stack *stack, const struct listen_key *key,
			      const struct address *address);
	/* Whether a kernel socket is connected with @tuple. May be NULL. */
	bool (*kernel_has)(struct stack *stack, const struct tuple *tuple);
	/* Brings stack->sysctls up to date. May be NULL. */
	void (*refresh_sysctls)(struct stack *stack, uint64_t max_age);
	void (*to_kernel)(struct stack *stack, uint8_t *frame, uint32_t length);
	void (*wake_program)(struct program *program, uint32_t ready_set, enum ready_set_sleep how);
	/* The program's last endpoint is gone. */
	void (*program_idle)(struct program *program);
	/* The bytes of its arena that are in use, by the kernel's count. */
	uint64_t (*memory_of)(struct program *program);
	/* Returns a kernel socket that keeps a new *@port taken on every address, or -1. */
	int (*reserve_port)(struct stack *stack, uint16_t *port);
	/* Binds a program's placeholder socket to the port that it has been sharing. */
	void (*give_port)(int socket, const struct tuple *tuple);
	/* Closes a kernel socket: one that reserved a port, or that rebuild() made. */
	void (*release_port)(struct stack *stack, int socket);
	/* Puts one end, or both of a local connection, into the kernel: all or none. */
	bool (*rebuild)(struct stack *stack, struct snapshot *ends, size_t count);
	void (*clear_error)(int socket);
	void (*reset_on_close)(int socket);
};

#define PATH_MEMORIES 256

/* What ICMP has said of the way to a peer, for its next connections. */
struct path_memory {
	struct address peer;
	uint64_t learnt_at;
	uint16_t mtu;
};

struct shared_ports {
	uint32_t round;	    /* so many are reserved before one is used again */
	struct list turns;  /* next to be used first */
	struct list unused; /* longest first */
	/* In the heap, the records would pin the pages of connections that have been freed. */
	struct shared_port *records;
	struct list free_records;
	uint32_t touched; /* the records from this index on have never been used */
	struct timer timer;
};

struct stack {
	const struct stack_io *io;
	struct daemon_shm *shm;
	struct stats *stats;
	uint64_t now;
	bool fast_path_needed; /* the caller wakes the fast path, and clears this */
	bool departing;	       /* takes on nothing new, and holds no handshake back */

	const struct cc_algorithm *cc; /* NULL unless the operator has chosen one */
	uint64_t time_wait;
	uint8_t secret[16];

	/* Refreshed before a connection is opened and before timers run. */
	struct sysctls sysctls;

	admission_fn *admission; /* NULL admits all */
	uint32_t buckets_to_review;

	uint64_t resets_allowed_at; /* limits those that answer stray segments */

	struct conn **conns;	      /* by tuple */
	struct listener **listeners;  /* by port */
	struct id_alloc flows;	      /* owned by a struct conn */
	uint32_t next_flow_to_trim;   /* the flows below it are yet to be looked at */
	uint32_t next_losses_to_trim; /* likewise, for their pages of struct losses */
	struct timers timers;
	struct path_memory paths[PATH_MEMORIES];
	struct list unresolved; /* waiting for their next hop's address */
	struct time_wait_table time_waits;
	struct list spares;
	struct list creditors; /* programs that have had marks in this round, or are owed some */
	struct shared_ports ports;
	struct accounts accounts;
	struct captures captures;
	uint64_t programs_made;
	struct timer rto_scan_timer;
	struct timer routes_timer; /* repeats stack_routes_changed() after a failed hand-back */
	struct bitset patrolled;   /* flows, some of which may have ended */
};

/* @stack is zeroed, but for the settings from `cc` to `secret`. */
bool stack_init(struct stack *stack, struct daemon_shm *shm, const struct stack_io *io);
void stack_free(struct stack *stack);
/* Brings stack->sysctls up to date, which usually takes one system call. */
void stack_refresh_sysctls(struct stack *stack, uint64_t max_age);
void program_init(struct program *program, struct stack *stack, uint32_t index,
		  struct arena *arena);
void program_free(struct program *program);
void program_set_user(struct program *program, uid_t user);
/* Adds to a figure of the daemon, and to the share of @program, which may be NULL. */
void program_add(struct stack *stack, struct program *program, enum stat_id id, int amount);
#define program_count(stack, program, name, amount) program_add(stack, program, STAT_##name, amount)
/* @first is the counter of the first reason: STAT_handed_back_stdio or STAT_kernel_stdio. */
#define program_count_reason(stack, program, first, reason) \
	program_add(stack, program, (first) + (reason), 1)
/* Its share of the figures. Of its connections only the synchronized ones count. */
void program_read_stats(const struct program *program, uint64_t stats[STAT_COUNT]);
/* Fills in all but entry->entry. Returns false if accel serves no socket there. */
bool stack_describe(struct stack *stack, struct program *program, uint32_t endpoint,
		    struct socket_entry *entry);

/* Set stack.now before any of these. */

/* Handles the fast path's exceptions and alerts, and the timers that are due. */
void stack_serve(struct stack *stack);
bool stack_has_work(struct stack *stack);
/* Handles what a program has posted to the slow path. */
void stack_serve_program(struct stack *stack, struct program *program);
/* Closes @endpoint if no process holds it, and else tells the ready sets that watch it. */
void stack_review_endpoint(struct stack *stack, struct program *program, uint32_t endpoint);
/* Lets go of what a dead process held. Its token has been cleared. */
void stack_release_holder(struct stack *stack, struct program *program, uint32_t slot);
/* Lets go of everything, once the program's last process is gone. */
void stack_release_all(struct stack *stack, struct program *program);

/* For a new program whose arena another acceld has served. Returns false if that is in part only.
 */
bool stack_reattach(struct program *program);
bool program_has_connections(const struct program *program);
/* Stops those that only absent processes hold. */
void stack_review_listeners(struct stack *stack, struct program *program);

/* These return an endpoint, or a negative errno. */
int stack_listen(struct stack *stack, struct program *program, const struct listen_key *key,
		 uint32_t backlog, uint64_t cookie, const struct tcp_settings *settings);
/* For listen() on a socket that has @endpoint, and may have been shut down since. */
int stack_listen_again(struct stack *stack, struct program *program, uint32_t endpoint,
		       const struct listen_key *key, uint32_t backlog);
/* Returns 0, or CONTROL_USE_KERNEL. Fills in the local address if that is a wildcard. */
int stack_plan_connect(struct stack *stack, struct program *program, struct tuple *tuple,
		       struct route *route);
/* Asks the gate about one that has been planned, and counts a refusal. */
bool stack_may_connect(struct stack *stack, struct program *program, const struct tuple *tuple,
		       const struct route *route);
/* Whether a new connection may have @tuple. Inside this host its far end must be free too. */
bool stack_tuple_is_free(struct stack *stack, const struct tuple *tuple, bool local);
/* @reservation keeps the local port taken. On success it goes to release_port() in the end. */
int stack_connect(struct stack *stack, struct program *program, const struct tuple *tuple,
		  const struct route *route, const struct tcp_settings *settings, int reservation);
/* Says what that connection's socket is like, in case a new one must be made for it. */
void stack_set_origin(struct program *program, uint32_t endpoint,
		      const struct socket_origin *origin);
int stack_connect_shared(struct stack *stack, struct program *program,
			 const struct opening *opening);
/* Makes one ready whose route is ROUTE_NETDEV, for the process in @slot to claim. */
bool stack_make_spare(struct stack *stack, struct program *program, uint32_t slot,
		      const struct opening *opening, struct spare *spare);
int stack_info(struct stack *stack, struct program *program, uint32_t endpoint,
	       struct conn_info *whole);
/* Moves it into @socket, its placeholder socket, or with -1 into a new one. Returns 0 or a negative
 * errno. */
int stack_hand_back(struct stack *stack, struct program *program, uint32_t endpoint, int socket,
		    enum reason reason);
/* The socket that has replaced the placeholder socket, which stays ours, or a negative errno. */
int stack_collect(struct program *program, uint32_t endpoint);

/* A neighbour's address is known or has changed. @mac is NULL when it could not be found. */
void stack_neighbour(struct stack *stack, const struct address *address, const struct mac *mac);
void stack_routes_changed(struct stack *stack);
/* Hand back, one in each call of the second, all that the gate now refuses. True means more. */
bool stack_begin_review(struct stack *stack);
bool stack_review(struct stack *stack);
/* Frees the port that has been in TIME_WAIT longest. Returns false if there is none. */
bool stack_shed_port(struct stack *stack);
void stack_fast_path_died(struct stack *stack);
/* Call it once the new one has been sent the programs. */
void stack_fast_path_started(struct stack *stack);
/* Resets every connection and stops every listener. */
void stack_abort_all(struct stack *stack);

#endif
