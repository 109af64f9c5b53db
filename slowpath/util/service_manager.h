/* systemd's notification protocol, as in sd_notify(3). */
#ifndef ACCEL_SERVICE_MANAGER_H
#define ACCEL_SERVICE_MANAGER_H

#include "common/base/base.h"

/* Sends @state, such as "READY=1", to systemd if that has started acceld. */
void notify_service_manager(const char *state);

/* Pings systemd's watchdog, if there is one and a ping is due. Returns when to call again. */
uint64_t service_keep_alive(uint64_t now);

#endif
