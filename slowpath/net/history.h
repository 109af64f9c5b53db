/*
 * A rebuilt socket has had no handshake, so the kernel cannot tell which end opened its connection,
 * or whether they agreed on ECN. acceld notes that in the socket's file times, which nothing else
 * uses and which a later acceld finds too. The socket's owner can set those, so the note is signed.
 */
#ifndef ACCEL_HISTORY_H
#define ACCEL_HISTORY_H

#include <linux/tcp.h>
#include <sys/stat.h>

#include "common/base/base.h"

enum history {
	HISTORY_REBUILT = 1 << 0,
	HISTORY_OUTGOING = 1 << 1,
	HISTORY_ECN = 1 << 2,
};

struct history_key {
	uint8_t bytes[16];
	bool is_used; /* some socket may have a note that it has signed */
};

/* @history has bits of enum history. The caller must own the socket, or have CAP_FOWNER. */
bool history_note(struct history_key *key, int fd, uint32_t history);
/* Returns 0 unless the socket with this cookie and @status has a valid note. */
uint32_t history_read(const struct history_key *key, uint64_t cookie, const struct stat *status);

enum role {
	ROLE_UNKNOWN,
	ROLE_CONNECTED,
	ROLE_ACCEPTED,
};

/* Which end opened the connection of @fd. @info is its TCP_INFO of a moment ago. */
enum role history_role(uint32_t history, int fd, struct tcp_info info);

#endif
