/* Odd jobs on the host that acceld runs on. */
#ifndef ACCEL_HOST_H
#define ACCEL_HOST_H

#include <sys/un.h>

#include "common/base/base.h"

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

/* The least that the kernel copies of a table of descriptors. */
#define LOW_DESCRIPTORS 64

/* Fills the numbers below that, so that no client's descriptor ever gets one. */
bool reserve_low_descriptors(void);
/*
 * Gives @fd one of those numbers while any is left, so that it takes none from clients. It must be
 * close-on-exec, quick to close, and kept for good. Returns its number; -1 stays -1.
 */
int move_to_low_descriptor(int fd);
/*
 * As fork(), but the child gets only the low descriptors and *@fd, whose number there it finds in
 * *@fd. It would have to close any other, and that can wait (closer.h). In the parent this returns
 * once the child has called exec or ended.
 */
pid_t fork_with_descriptor(int *fd);

/* An integer at SOL_SOCKET, or -1. */
int socket_option(int fd, int name);

/*
 * Letting go of a program's socket waits for as long as its SO_LINGER says. A signal ends that
 * wait, and between these two calls one soon comes.
 */
void impatience_begin(void);
void impatience_end(void);
void close_impatiently(int fd);

#endif
