/* Odd jobs on the host that acceld runs on. */
#ifndef ACCEL_HOST_H
#define ACCEL_HOST_H

#include <sys/un.h>

#include "common/base.h"

/* Reads up to two numbers from a file under /proc/sys. They keep their values if that fails. */
void read_sysctl(const char *name, uint32_t *first, uint32_t *second);

/* Removes a socket file that nobody listens on. Any other file stays. */
void remove_stale_socket(const struct sockaddr_un *address);

/* A memfd of a size that can never change, so that no mapping of it can fault. Or -1. */
int make_sealed_memory(const char *name, size_t size);

/* Raises the limit on descriptors as far as allowed, and returns it. */
uint32_t raise_descriptor_limit(void);

/* Tells systemd, if it started us. */
void notify_service_manager(const char *state);

/* Pings systemd's watchdog, if there is one and it is time. Returns when to call again. */
uint64_t service_keep_alive(uint64_t now);

/* Opens those of 0 to 2 that are closed, or the log could be written into shared memory. */
void fill_standard_descriptors(void);

/*
 * Letting go of a program's socket waits for as long as its SO_LINGER says, also when it is only
 * dropped with a message. A signal ends that wait, and between these two calls one soon comes.
 */
void impatience_begin(void);
void impatience_end(void);
void close_impatiently(int fd);

#endif
