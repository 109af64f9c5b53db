/*
 * The drain, by which acceld stops serving and loses nothing. Each connection is rebuilt in a
 * kernel socket, which is sent down the control connection of every process that holds it
 * (common/abi/control.h). Queued there, the socket outlives acceld and lives exactly as long as
 * that process, whether or not the process ever reads the message.
 */
#ifndef ACCEL_DRAIN_H
#define ACCEL_DRAIN_H

#include "slowpath/control/gradual_drain.h"

struct server;

struct drain {
	uint64_t grace_ends; /* until then, handshakes that are under way may finish */
	struct gradual_drain gradual;
	uint64_t handed_back_before; /* connections_handed_back when the drain began */
	uint32_t lost;		     /* connections that had to be reset */
	uint32_t waited_for_memory_ms;
	bool is_over; /* every connection has been handed back, and acceld has not been resumed */
};

/* Starts a drain, unless one has begun. New programs, listeners and connections are refused. */
void drain_begin(struct server *server);
/* Advances a drain that has begun. Call it outside loop_dispatch(). Returns when to call again. */
uint64_t drain_serve(struct server *server, uint64_t now);
bool drain_is_over(const struct server *server);
/* Resumes service after a drain. Returns -EBUSY during a drain or if acceld is stopping, else 0. */
int drain_resume(struct server *server);

#endif
