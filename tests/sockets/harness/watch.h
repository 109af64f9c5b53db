/* Epoll sets whose events carry the watched descriptor in data.fd. */
#pragma once

#include <sys/epoll.h>

#include "checks.h"

/* A new set that watches one descriptor. */
int watch_one(int fd, uint32_t events);
/* Plain epoll_ctl(), for asserting on its result. */
int watch(int set, int operation, int fd, uint32_t events);

/* The next wait gives one event: for this descriptor, with exactly this mask. */
#define expect_event(set, fd, events) check_event(HERE, (set), (fd), (events))
/* The set reports nothing for QUIET_MS. */
#define expect_no_event(set) check_no_event(HERE, (set))

void check_event(struct site site, int set, int fd, uint32_t events);
void check_no_event(struct site site, int set);
