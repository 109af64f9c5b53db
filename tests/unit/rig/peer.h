/*
 * The far end of one connection, played by a test. Sequence and acknowledgement numbers are
 * relative: a SYN has 0, and the first byte 1. Payloads are the pattern of app.h.
 */
#ifndef RIG_PEER_H
#define RIG_PEER_H

#include "tests/unit/rig/app.h"

#define PEER_STATION 2
#define ALL_BUT_SACK (OPTION_MSS | OPTION_SCALE | OPTION_TIMESTAMP)
#define ALL_OPTIONS (ALL_BUT_SACK | OPTION_SACK)

enum {
	SYN = SEG_SYN,
	ACK = SEG_ACK,
	RST = SEG_RST,
	SYN_ACK = SEG_SYN | SEG_ACK,
	FIN_ACK = SEG_FIN | SEG_ACK,
	RST_ACK = SEG_RST | SEG_ACK,
};

struct peer {
	struct host *host;
	struct tuple tuple; /* as the peer sees it */
	uint32_t isn, host_isn;

	/* The options and header fields of the peer's next segments. */
	uint8_t options, scale;
	uint16_t mss;
	uint32_t window; /* in bytes */
	uint32_t ts_value;
	uint8_t tos;

	struct segment last; /* the last segment from the host, without its payload */
};

struct step {
	uint8_t flags;
	uint32_t seq, ack, length;
	struct interval sacks[MAX_SACKS]; /* up to the first that ends at 0 */
};

/*
 * The peer offers every option but SACK, with an MSS that leaves 1000 bytes of payload beside a
 * timestamp.
 */
struct peer peer_make(struct host *host, uint16_t port, uint16_t host_port);
void peer_build(const struct peer *peer, struct step step, struct frame *frame);
/* Delivers the segments as one burst. */
void peer_send_burst(struct peer *peer, const struct step *steps, uint32_t count);
void peer_expect_at(struct peer *peer, struct step step, const char *file, int line);
void host_expect_silence_at(struct host *host, uint64_t duration, const char *file, int line);

/* These take the fields of struct step. PSH is not compared. */
#define peer_send(peer, ...) peer_send_burst(peer, &(struct step){ __VA_ARGS__ }, 1)
#define peer_expect(peer, ...) \
	peer_expect_at(peer, (struct step){ __VA_ARGS__ }, __FILE__, __LINE__)

/* Asserts that the host has sent nothing more, and sends nothing while @duration passes. */
#define expect_silence(host, duration) host_expect_silence_at(host, duration, __FILE__, __LINE__)

/* The window of the last segment, in bytes. */
uint32_t peer_window_seen(const struct peer *peer);

#endif
