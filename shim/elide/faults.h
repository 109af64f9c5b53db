/* The fault thread, which reads the userfaultfd and serves its page faults and events. */
#ifndef ACCEL_SHIM_FAULTS_H
#define ACCEL_SHIM_FAULTS_H

#include <linux/userfaultfd.h>

#include "shim/elide/index.h"

/* thread.c */

/* Returns once the thread has a reference on @fd that the program cannot take away. */
bool fault_thread_start(int fd);
/* Returns once every page is ordinary and the thread is gone. */
void fault_thread_stop(void);

/* faults.c */

/*
 * Serves faults and events until the page at @page_to_stop_on is purged. Every page is ordinary
 * when it returns.
 */
void faults_serve(int fd, uintptr_t page_to_stop_on);

/* Reads up to @room messages without blocking, and returns how many. */
size_t faults_read(int fd, struct uffd_msg *messages, size_t room);

/* Whether no thread is between a change to registered memory and the reading of its last event. */
bool no_event_is_pending(int fd);

/* journal.c: serves the userfaultfd while a fork keeps the index frozen. */

/* Freezes the index. */
void journal_open(void);
/* Serves the waiting messages. Returns false if the index is no longer frozen. */
bool journal_serve(int fd);
/* Applies the journal to the index, and unfreezes it. */
void journal_close(bool in_child);

#endif
