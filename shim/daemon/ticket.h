/*
 * The ticket by which acceld lets in a process that can no longer reach the control socket
 * (CONTROL_JOIN_DIRECT). All of this needs the process lock, but for ticket_fetch().
 */
#ifndef ACCEL_SHIM_TICKET_H
#define ACCEL_SHIM_TICKET_H

#include <sys/types.h>

struct ticket {
	int fd;	     /* or -1 */
	uid_t owner; /* the user that acceld runs as, or UNMAPPED_USER with no ticket */
};

/* Asks for a ticket, because the control socket is about to be out of reach. */
void ticket_fetch(void);
/* Returns the process's ticket. If acceld was slow to answer, that may have come only now. */
struct ticket ticket_find(void);

#endif
