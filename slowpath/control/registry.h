/* The programs that are attached, and their processes. */
#ifndef ACCEL_REGISTRY_H
#define ACCEL_REGISTRY_H

#include "common/message.h"
#include "common/system.h"
#include "slowpath/loop.h"
#include "slowpath/place/pins.h"
#include "slowpath/tcp/stack.h"

/* A program outlives its processes for as long as its connections have something to send. */
struct registration {
	struct program program;
	int arena_fd, fast_doorbell;
	struct doorbells channels;
	struct id_pool processes;
	uint32_t tokens_issued;
	struct list link; /* once it is finished */
	uint32_t forget_ticket;
};

/* One control connection. It stands for a process once that has attached. */
struct client {
	struct watch watch;
	struct registration *registration;
	uint32_t slot;
	/* From the kernel. A child has its parent's user, and no pid until its first message. */
	pid_t pid;
	uid_t user;
	struct pins pins;
	bool awaits_pid;
	bool reaped; /* detached before its end was read */
};

/* These return the new process's token, or a negative errno. */
int registry_attach(struct client *client);
int registry_add_child(struct client *parent, struct client *child);

/* The process has exited, called exec or been killed. */
void registry_detach(struct client *client);

/* Detaches at once those of a program's processes that have gone. */
void registry_reap(struct client *asker);

/* Returns the program's end of a new doorbell, or a negative errno. */
int registry_new_doorbell(struct registration *registration, uint32_t channel);

/* Tells a new fast path of every program. */
void registry_resend(void);

/* Frees the programs that are finished. Returns whether some must wait for the fast path. */
bool registry_collect(void);

/* Trims the programs' pools, if it is time. Returns when to call it again. */
uint64_t registry_trim(uint64_t now);

void registry_wake(struct program *program, uint32_t channel, enum channel_sleep how);
void registry_program_idle(struct program *program);

#endif
