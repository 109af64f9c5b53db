/*
 * One host in memory and in virtual time: the shipping fast path and slow path, with mocks for the
 * network device and the kernel. Each daemon runs only when it has been woken or its deadline has
 * come, so a lost wake-up stalls a test as it would stall a connection.
 */
#ifndef RIG_HOST_H
#define RIG_HOST_H

#include "fastpath/engine/engine.h"
#include "slowpath/tcp/stack.h"
#include "tests/unit/rig/test.h"

#define HOST_TIME_WAIT (60 * SECOND)
#define HOST_APPS 8

/*
 * This station sends every frame back at once with its addresses swapped, and no test sees those
 * frames. So a connection to one of its ports reaches the sending host's own listener on that port.
 */
#define MIRROR_STATION 200

/* Whoever takes a frame off a list frees it with free(). */
struct frame {
	struct list link;
	uint64_t at;
	uint32_t length;
	uint8_t interface; /* by which it was sent */
	uint8_t bytes[JUMBO_FRAME_MAX];
};

struct host {
	struct engine engine;
	struct stack stack;
	struct daemon_shm *shm;
	struct address address;
	uint64_t now;
	struct app *apps[HOST_APPS];
	struct list sent; /* frames that have left the network device, oldest first */
	uint32_t sent_count;
	struct list reflected; /* frames on their way back from MIRROR_STATION */

	/* For a test to set. */
	bool netdev_stalled;
	uint32_t netdev_slots; /* if not 0, the device is full while `sent` has this many frames */
	/*
	 * If not 0, the slow path takes about this many microseconds to wake, and ticks as acceld
	 * does.
	 */
	uint32_t slow_path_delay;
	bool slow_path_held; /* the slow path gets no CPU */
	bool neighbours_unknown;
	uint32_t mtu;		  /* of the routes to other stations */
	struct route detour;	  /* if its kind is set, the route to every destination */
	bool kernel_resets;	  /* the kernel answers stray segments, as a real one does */
	bool kernel_rebuilds;	  /* the kernel accepts connections that are handed back */
	bool kernel_lacks_memory; /* it refuses them for lack of memory */

	/*
	 * The last connection that was handed back to the kernel, and the segments given to it
	 * since.
	 */
	struct snapshot rebuilt;
	struct segment given[2];
	uint32_t given_count;
	struct route_query route_query; /* the last */

	int muted_sockets;   /* how many the slow path holds */
	bool muted_lived_on; /* the connection of the last that it let go of */

	/* How many steering entries and port reservations the slow path holds. */
	int steered_flows, reserved_ports;

	bool fast_rung, slow_rung;
	uint64_t slow_path_due, slow_path_rounds;
	uint64_t seed;
	uint8_t tx_buffers[BURST][FRAME_MAX];
};

/*
 * Station @number is 198.18.0.@number. All stations, and no other addresses, are routed through the
 * network device.
 */
struct address station_address(uint8_t number);
struct mac station_mac(uint8_t number);

/* The address of station @number in the family that @host has. */
struct address host_address_of(const struct host *host, uint8_t number);
/* Gives a new host the address 2001:db8::198.18.0.N in place of 198.18.0.N. */
void host_use_ipv6(struct host *host);

struct host *host_create(uint8_t number, uint64_t seed);
/* Ends the host's programs and connections, and fails the test if anything is left after that. */
void host_destroy(struct host *host);
/* Fails the test unless every connection, flow, chunk, port and timer is gone. */
void host_assert_empty(struct host *host);

/* Lets both daemons work until they sleep. No time passes. */
void host_run(struct host *host);
/* One round of the slow path alone, if it has been woken. Returns whether it ran. */
bool host_run_slow_path(struct host *host);
/* Gives the fast path one burst, and then does host_run(). */
void host_receive(struct host *host, const struct rx_frame *frames, uint32_t count);
/* Gives the fast path what MIRROR_STATION has sent back, as host_run() does in each round. */
void host_receive_reflected(struct host *host);
/* How long the host would sleep, or NEVER. */
uint64_t host_idle_time(const struct host *host);
/* Lets @duration pass, running the daemons at each deadline. */
void host_advance(struct host *host, uint64_t duration);
/* Lets time pass until a frame has been sent, for @limit at most. Returns how much passed. */
uint64_t host_await_frame(struct host *host, uint64_t limit);
/* The oldest frame sent, or NULL. */
struct frame *host_take_frame(struct host *host);
void host_discard_frames(struct host *host);

/* Lets time pass until a connection on @tuple would start within 16 of sequence number @isn. */
void host_aim_isn(struct host *host, const struct tuple *tuple, uint32_t isn);
/* Replaces the fast path by a new one, which knows only what the daemons' shared memory holds. */
void host_restart_fast_path(struct host *host);

#define host_stat(host, name) shm_stat((host)->shm, STAT_##name)

/* Builds a whole frame from @segment, as the station with @mac would send it. */
void frame_build(struct frame *frame, const struct mac *mac, const struct segment *segment);

/* system.c */
uint32_t host_netdev_room(const struct host *host);
extern const struct engine_io host_engine_io;
extern const struct stack_io host_stack_io;

#endif
