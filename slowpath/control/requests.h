/* Answers the requests of common/abi/control.h. */
#ifndef ACCEL_REQUESTS_H
#define ACCEL_REQUESTS_H

#include "slowpath/control/registry.h"

/*
 * Reads one request and answers it. Returns false if the client has gone, or has broken the
 * protocol.
 */
bool requests_serve(struct client *client);

#endif
