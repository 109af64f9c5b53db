/* The thread that reads the userfaultfd. */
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

/* Serves faults and events. Returns, with every page ordinary, once the page at @page_to_stop_on is
 * purged. */
void faults_serve(int fd, uintptr_t page_to_stop_on);

/* Returns how many messages were waiting. */
size_t faults_read(int fd, struct uffd_msg *messages, size_t room);

/* Whether no thread is between a change to registered memory and the reading of its last event. */
bool no_event_is_pending(int fd);

/* journal.c: serves the userfaultfd while a fork keeps the index frozen. */

void journal_open(void);
/* Returns false if the index has thawed. */
bool journal_serve(int fd);
/* Brings the index up to date, and thaws it. */
void journal_close(bool in_child);

#endif
