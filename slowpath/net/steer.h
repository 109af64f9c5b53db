/* The keys of the XDP program's maps. IPv4 addresses are mapped, and all is in network order. */
#ifndef ACCEL_STEER_H
#define ACCEL_STEER_H

#include <linux/types.h>

#define STEER_FLOWS 524288
#define STEER_LISTENERS 65536
#define STEER_QUEUES 64

struct steer_flow {
	__u32 local[4], remote[4];
	__u16 local_port, remote_port;
};

/* A wildcard has 0 as its last word. */
struct steer_listener {
	__u32 address[4];
	__u32 port;
};

struct steer_listening {
	__u64 count;	     /* of the listeners that share the key */
	__u64 cookies_until; /* nanoseconds of CLOCK_MONOTONIC */
};

#endif
