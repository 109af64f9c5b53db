/* What acceld shares with the programs of steer.bpf.c. */
#ifndef ACCEL_STEER_H
#define ACCEL_STEER_H

#include "common/daemons/frame_rings.h"

#define STEER_FLOWS 524288
#define STEER_INTERFACES 16
#define STEER_QUEUES 64

/* The key of the map `flows`. IPv4 addresses are mapped, and all is in network order. */
struct steer_flow {
	__u32 local[4], remote[4];
	__u16 local_port, remote_port;
};

struct steer_entry {
	__u8 interface, ring;
};

struct steer_interface {
	/* acceld sets these. */
	__u32 index;
	__u32 queues; /* with XDP: how many receive queues have a socket */
	__u8 mac[6];
	__u8 has_ethernet, is_veth;

	/* The programs set these. */
	__u8 reached; /* a TCP segment has come to where the fast path could have had it */
	__u8 missed;  /* with XDP: one has come by a device or queue that has no socket */
};

/* The tc_index by which the tc program knows the frames that acceld itself has injected. */
#define TAG_FOR_KERNEL 0xacc0
#define TAG_PROBE 0xacc1

#endif
