/* What the load client sends, and what it must get back: from an echo server, or from Redis. */
#ifndef BENCH_EXCHANGE_H
#define BENCH_EXCHANGE_H

#include "tests/bench/payloads.h"

struct message {
	struct iovec parts[MESSAGE_PARTS];
	size_t count, first; /* parts before the first have been sent or received */
	size_t length, left;
};

/* Whether a reply's bytes are only counted, are compared, or are kept to be sent again. */
enum reply_use {
	COUNTED,
	CHECKED,
	RECYCLED,
};

struct exchange {
	struct message request, reply;
	enum reply_use use;
};

struct exchange_settings {
	struct payload_settings payloads;
	uint64_t keys; /* for each connection; none for an echo server */
	uint64_t get_percent;
	uint64_t pipeline; /* 1 if a request of the load GETs all of its connection's keys */
	uint64_t check_every;
	uint64_t seed;
};

enum purpose {
	FILL,	   /* stores a key, or is a connection's first echo */
	LOAD,	   /* is drawn at random */
	READ_BACK, /* fetches a key, or is a connection's last echo */
};

void exchanges_init(const struct exchange_settings *settings, size_t connections);

/* @sequence counts the connection's exchanges, so that consecutive ones use each of its keys. */
void exchange_make(struct exchange *exchange, enum purpose purpose, size_t connection,
		   uint64_t sequence);

/* Makes the next exchange that fetches a payload to recycle. Returns false after the last. */
bool exchange_make_recycling(struct exchange *exchange);

void message_skip(struct message *message, size_t length);

/* Skips @length bytes of the message. Ends the program unless they equal @bytes. */
void message_check(struct message *message, const uint8_t *bytes, size_t length);

#endif
