/* What the files of the packet target share. */
#ifndef FUZZ_PACKETS_H
#define FUZZ_PACKETS_H

#include "tests/fuzz/harness/honest.h"
#include "tests/fuzz/harness/remote.h"

#define SERVER_PORT 80
#define SERVERS 2u
#define REMOTES 8u

/*
 * A peer, and the program's latest socket to it. The party at index REMOTES has no peer: it gets
 * each connection that a mangled frame has opened.
 */
struct party {
	struct remote *remote;
	struct honest *honest;
};

extern struct party parties[REMOTES + 1];

/* Mostly returns the same party as last time, so that steps build on each other. */
struct party *take_party(bool remote_only);

/* program.c */
void program_begin(void);
void program_connect(struct party *party);
void program_accept_all(void);
void program_shut_down(struct party *party);
void program_close(struct party *party);
/* Fails if the connection stays stuck although its peer now behaves. */
void program_check_recovery(struct party *party);
/* Fails if a connection with bytes to send outlives its peer's silence. */
void program_check_timeouts(void);
/* Actions. */
void program_write(void);
void program_read(void);
void program_call(void);

/* segments.c: actions. */
void send_crafted(void);
void send_acks(void);
void send_spaced_sacks(void);
void send_bulk(void);
void send_mangled(void);
void send_raw(void);
void send_error(void);
void send_flood(void);

#endif
