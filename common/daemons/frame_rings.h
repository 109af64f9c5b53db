/*
 * The BPF ring buffers through which the tc program (slowpath/net/steer.bpf.c) gives frames to the
 * fast path. That program includes this too, so only the kernel's types are used.
 */
#ifndef ACCEL_FRAME_RINGS_H
#define ACCEL_FRAME_RINGS_H

#include <linux/types.h>

/* There is a ring for each core that the fast path may use. A flow always uses the same ring. */
#define FRAME_RINGS_MAX 8

/* The values of enum checksum_state. */
#define RECORD_UNCHECKED 0
#define RECORD_VERIFIED 1
#define RECORD_MAY_BE_PARTIAL 2

/* One record of a ring. It may have unused room after the frame. */
struct frame_record {
	__u32 length;
	__u8 interface;
	__u8 checksum;
	__u16 unused;
	/* A packet from an interface with no Ethernet header is given one, with zero addresses. */
	__u8 frame[];
};

/*
 * One ring's entry in an array that the fast path maps. A wake-up costs an interrupt, so the
 * program makes one only if the reader has set `is_asleep`, which it then clears.
 */
struct ring_reader {
	__u32 is_asleep;
	__u32 rest_of_cache_line[15];
};

#endif
