/* The programs that are attached, and their processes. */
#ifndef ACCEL_REGISTRY_H
#define ACCEL_REGISTRY_H

#include "common/base/message.h"
#include "common/daemons/system.h"
#include "slowpath/control/pools.h"
#include "slowpath/place/pins.h"
#include "slowpath/policy/cgroup.h"
#include "slowpath/tcp/stack.h"
#include "slowpath/util/loop.h"

struct server;

struct registry {
	struct id_alloc programs; /* owned by a struct registration */
	uint32_t doorbell_count;  /* of the ready sets of all programs */
	struct list finished;	  /* programs that the fast path is yet to be told to forget */
	struct list forgotten;	  /* those that it has been told of, until it has read that */
};

/* A program outlives its processes for as long as its connections have something to send. */
struct registration {
	struct program program;
	struct server *server;
	int arena_fd, fast_doorbell;
	struct pool_file pool;
	struct doorbells ready_sets;
	struct cgroups cgroups;
	struct id_alloc processes;
	uint32_t attached; /* of those. The others are absent (rejoin.h). */
	uint64_t absent[MAX_PROCESSES / 64];
	uint32_t absent_hand;
	ino_t inode;   /* of the arena */
	bool given_up; /* no process can join it any more */
	uint32_t tokens_issued;
	struct list link; /* once it is finished */
	uint32_t forget_ticket;
};

/* One control connection. It stands for a process once that has attached. */
struct client {
	struct watch watch;
	struct server *server;
	struct registration *registration;
	uint32_t slot;
	/* From the kernel. A child has its parent's user, and no pid until its first message. */
	pid_t pid;
	uid_t user;
	struct pins pins;
	uint64_t followed_at; /* when its cgroup was last looked up */
	bool awaits_pid;
	bool may_only_rejoin; /* it has come by the socket that is open to all */
	bool on_trial;	      /* it has rejoined, but has not shown that it got the reply */
	bool was_waited_for;  /* in vain, by a drain */
	bool reaped;	      /* detached before its end was read */
	bool suspect;	      /* it has sent a descriptor that needed a closer */
};

static inline struct registration *registration_of(struct program *program)
{
	return container_of(program, struct registration, program);
}

void registry_init(struct registry *registry);

/* The first with an index above that of @after, which may be NULL. */
struct registration *registry_next(struct server *server, const struct registration *after);

#define for_each_registration(item, server)                                 \
	for (struct registration *item = registry_next(server, NULL); item; \
	     (item) = registry_next(server, item))

#define for_each_client(item, registration)                                                   \
	for (uint32_t slot_ = 1; slot_ <= (registration)->processes.highest; slot_++)         \
		for (struct client *item = id_owner(&(registration)->processes, slot_); item; \
		     (item) = NULL)

/* Makes one with no process yet, for @user. It takes over @arena_fd, which may be -1. */
struct registration *registry_open(struct server *server, uid_t user, int arena_fd);
/* The user for whom some acceld made it, or -1 if it is not named as an arena. */
uid_t registry_user_of(int arena_fd);
/* Gives it up and leaves its arena as it is, for another to adopt. Its clients are to be dropped.
 */
void registry_abandon(struct registration *registration);

/* These return the new process's token, or a negative errno. */
int registry_attach(struct client *client);
int registry_add_process(struct registration *registration, struct client *client);

/* Gives @client a slot that has been taken for it. */
void registry_seat(struct registration *registration, struct client *client, uint32_t slot);
/* Frees the slot of a process that has ended, and all that it held. */
void registry_vacate(struct registration *registration, uint32_t slot);
/* Notes its id, for the next acceld. */
void registry_note_pid(const struct client *client);
uint64_t registry_pid_space(void);

/* The program with @index, which may be any number. NULL if there is none, or it is finished. */
struct registration *registry_find(struct server *server, uint32_t index);

/* The process has exited, called exec or been killed. */
void registry_detach(struct client *client);

/* Detaches at once those of a program's processes that have gone. */
void registry_reap(struct client *asker);

/* Returns the program's end of the ready set's doorbell, or a negative errno. */
int registry_new_doorbell(struct registration *registration, uint32_t ready_set);
/* Rings through a pipe that @fd, which stays the caller's, leads to. Returns 0 or an errno. */
int registry_set_doorbell(struct registration *registration, uint32_t ready_set, int fd);

/* Tells a new fast path of every program. */
void registry_resend(struct server *server);

/* Frees the programs that are finished. Returns whether some must wait for the fast path. */
bool registry_collect(struct server *server);

uint64_t registry_memory_of(struct program *program);
void registry_wake(struct program *program, uint32_t ready_set, enum ready_set_sleep how);
void registry_program_idle(struct program *program);

#endif
