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

struct member;
struct server;

struct registry {
	struct id_alloc programs; /* the owner of each id is a struct attached_program */
	uint32_t doorbell_count;  /* of the ready sets of all programs */
	struct list finished;	  /* programs that the fast path is yet to be told to forget */
	struct list forgotten;	  /* programs whose LINK_FORGET the fast path has yet to read */
};

/*
 * A program as the control server sees it. It outlives its processes for as long as its connections
 * have something to send.
 */
struct attached_program {
	struct program program;
	struct server *server;
	int arena_fd, fast_doorbell;
	struct pool_file pool;
	struct doorbells ready_sets;
	struct cgroups cgroups;
	/*
	 * The slots of the processes. A slot's owner is a struct client, or NULL while it is
	 * absent or expected.
	 */
	struct id_alloc processes;
	uint32_t connected; /* processes that have a control connection */
	/* The slots of the other processes, which have yet to rejoin (rejoin.h). */
	uint64_t absent[MAX_PROCESSES / 64];
	/* Where the search for absent processes that have ended goes on. */
	uint32_t absent_cursor;
	/* The slots of children that have yet to be adopted (children.h), and how long they are
	 * kept. */
	uint64_t expected[MAX_PROCESSES / 64];
	uint64_t expected_until;
	ino_t inode;   /* of the arena */
	bool given_up; /* no process can join it any more */
	uint32_t tokens_issued;
	struct list link; /* in the registry's `finished` or `forgotten` list, or in neither */
	/* Of the LINK_FORGET message, for supervisor_has_read(). */
	uint32_t forget_ticket;
};

/* One control connection. Once its process has attached, it stands for that process. */
struct client {
	struct watch watch;
	struct server *server;
	struct attached_program *attached;
	struct member *member; /* set instead of `attached` by CONTROL_JOIN_DIRECT */
	uint32_t slot;
	/*
	 * The peer's credentials, from the kernel. A child has its parent's user, and a pid of 0
	 * until its first message.
	 */
	pid_t pid;
	uid_t user;
	struct pins pins;
	uint64_t followed_at; /* when its cgroup was last looked up */
	bool awaits_pid;
	bool may_only_rejoin;	 /* it came by the rejoin socket, which is open to all */
	bool may_only_attach;	 /* it came by CONTROL_SEPARATE, so `user` may be out of date */
	bool rejoin_unconfirmed; /* it has rejoined, but has not shown that it got the reply */
	bool handoff_timed_out;	 /* a drain has waited in vain for it to read */
	bool reaped;		 /* detached by registry_reap(), before its hang-up was read */
	bool needed_closer;	 /* it has sent a descriptor that needed a closer */
};

static inline struct attached_program *attached_program_of(struct program *program)
{
	return container_of(program, struct attached_program, program);
}

void registry_init(struct registry *registry);

/* The first program with an index above that of @after, or the very first if @after is NULL. */
struct attached_program *registry_next(struct server *server, const struct attached_program *after);

#define for_each_program(item, server)                                          \
	for (struct attached_program *item = registry_next(server, NULL); item; \
	     (item) = registry_next(server, item))

#define for_each_client(item, attached)                                                         \
	for (uint32_t item##_slot = 1; item##_slot <= (attached)->processes.highest;            \
	     item##_slot++)                                                                     \
		for (struct client *item = id_owner(&(attached)->processes, item##_slot); item; \
		     (item) = NULL)

/*
 * Makes a program of @user with no process yet, or returns NULL. It takes over @arena_fd, which may
 * be -1.
 */
struct attached_program *registry_open(struct server *server, uid_t user, int arena_fd);
/* The user for whom some acceld made this arena, or -1 if the file is not an arena. */
uid_t registry_user_of(int arena_fd);
/*
 * Stops serving the program, and leaves its arena untouched so that it can be reattached. The
 * caller drops the program's clients.
 */
void registry_abandon(struct attached_program *attached);

/* These return the new process's token, or a negative errno. */
int registry_attach(struct client *client, uid_t user);
int registry_add_process(struct attached_program *attached, struct client *client);

/* Gives @client a slot that is already allocated in attached->processes. */
void registry_assign_slot(struct attached_program *attached, struct client *client, uint32_t slot);
/* Frees the slot of a process that has ended, and all that it held. */
void registry_free_slot(struct attached_program *attached, uint32_t slot);
/* Records the client's process id in the arena, for the next acceld. */
void registry_note_pid(const struct client *client);
/* Identifies acceld's PID namespace, in which those process ids are valid. */
uint64_t registry_pid_space(void);

/* The program with @index, which may be any number. NULL if there is none, or it is finished. */
struct attached_program *registry_find(struct server *server, uint32_t index);

/* The program whose arena is @arena_fd, or NULL. It may have been given up. */
struct attached_program *registry_find_arena(struct server *server, int arena_fd);

/* Removes a process that has exited, called exec or been killed. */
void registry_detach(struct client *client);

/* Detaches those of @asker's fellow processes that have hung up, ahead of the event loop. */
void registry_reap(struct client *asker);

/* Returns the program's end of the ready set's doorbell, or a negative errno. */
int registry_new_doorbell(struct attached_program *attached, uint32_t ready_set);
/*
 * Makes the pipe of @fd the ready set's doorbell. The caller keeps @fd. Returns 0 or a negative
 * errno.
 */
int registry_set_doorbell(struct attached_program *attached, uint32_t ready_set, int fd);

/* Tells a new fast path of every program. */
void registry_resend(struct server *server);

/* Frees the programs that are finished. Returns whether some must wait for the fast path. */
bool registry_collect(struct server *server);

/* Callbacks of struct stack_io. */
uint64_t registry_memory_of(struct program *program);
void registry_wake(struct program *program, uint32_t ready_set, enum ready_set_sleep how);
void registry_program_idle(struct program *program);

#endif
