/* What acceld shares with the BPF programs of muted sockets (mute.bpf.c). */
#ifndef ACCEL_MUTE_BPF_H
#define ACCEL_MUTE_BPF_H

#include <linux/types.h>

/* The longest TCP segment, with its header, that a report holds whole. */
#define STRAY_BYTES 1480

/* As struct tuple. */
struct mute_tuple {
	__u32 local[4], remote[4];
	__u16 local_port, remote_port;
};

/* A segment that has reached a deaf socket. Its checksum has not been verified. */
struct stray_report {
	__u64 at; /* CLOCK_MONOTONIC, in nanoseconds */
	struct mute_tuple tuple;
	__u32 ifindex; /* by which it came */
	__u32 length;  /* which may exceed STRAY_BYTES */
	__u8 ttl;
	__u8 segment[STRAY_BYTES];
};

/* What no socket option tells about a connection. */
struct sequence_numbers {
	__u64 bytes_received;
	__u32 rcv_nxt, snd_nxt, snd_una;
	__u32 ecn_flags;
};

#endif
