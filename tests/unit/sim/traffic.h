/* Long flows from several hosts to one, through a bottleneck, and what can be measured of them. */
#ifndef SIM_TRAFFIC_H
#define SIM_TRAFFIC_H

#include "tests/unit/rig/app.h"
#include "tests/unit/rig/link.h"

#define TRAFFIC_FLOWS 1000

struct network {
	struct line bottleneck; /* the switch's line to the receiver */
	uint32_t senders, sender_megabits;
	uint32_t round_trip;
};

struct transfer {
	struct sock *sender, *receiver; /* NULL until it has connected, and been accepted */
	uint64_t starts_at;
	/* The time between messages. With 0 the sender writes all that fits. */
	uint64_t message_interval;
	uint64_t next_message_at, counted;
};

struct traffic {
	struct link link; /* its first host is the receiver */
	struct app *apps[LINK_HOSTS];
	struct sock *listener;
	uint64_t seed;
	uint64_t next_chore; /* when a flow is to start, or a message is due */
	uint32_t count;
	struct transfer transfers[TRAFFIC_FLOWS]; /* by the sender's port - 1 */
};

/*
 * `goodput` is a fraction of the bottleneck's bit rate. Only payload that a program has read
 * counts.
 */
struct figures {
	double goodput;
	double fairness;		  /* Jain's index, over the flows that write all they can */
	double newest;			  /* what the last flow got, as a multiple of their mean */
	uint32_t median_queue, p99_queue; /* bytes */
	uint64_t drops, timeouts;
	uint64_t reports, slow_path_rounds; /* of the senders */
};

struct traffic *traffic_create(const struct network *network, enum congestion congestion,
			       uint64_t seed);
/* Fails the test if a host leaks. */
void traffic_destroy(struct traffic *traffic);

/* The flows are given to the senders round robin, and connect within the next 100 microseconds. */
void traffic_add_flows(struct traffic *traffic, uint32_t count);
/* From now on the flow writes 16 KiB each @interval, or nothing if that is NEVER. */
void traffic_throttle(struct traffic *traffic, uint32_t flow, uint64_t interval);
/* Lets @duration pass, and returns the figures of that time. */
struct figures traffic_run(struct traffic *traffic, uint64_t duration);

#endif
