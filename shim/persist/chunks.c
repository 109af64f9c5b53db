#include "shim/persist/chunks.h"

#include "common/abi/pool_file.h"
#include "shim/daemon/mapping.h"
#include "shim/runtime/report.h"

/*
 * What a hold adds to a chunk's refcount. It is more than 1 because a send stream's reference can
 * be dropped twice, when a lock is taken from a process that acceld has dropped. That must not
 * cancel a hold.
 */
#define HOLD 1024u

/* Children inherit this state, so every process of an arena knows whether it has a pool file. */
static _Atomic enum {
	POOL_NONE,
	POOL_UNFIT, /* this log's file could not be mapped */
	POOL_OURS,
	POOL_DISOWNED,
} state;
static uint32_t mapped; /* how many chunks; published by the change to POOL_OURS */
/* The daemon generation that last accepted or refused the offer, plus 1. */
static _Atomic uint32_t answered;

bool chunks_are_wanted(void)
{
	return (state == POOL_NONE || state == POOL_OURS) && session.arena && !session.lost &&
	       load_relaxed(&answered) != load_relaxed(&session.daemon_generation) + 1 &&
	       !session_is_stale();
}

static void explain(const char *why)
{
	log_at(LOG_INFO, "received bytes will be copied into the log: %s", why);
}

static const char *refusal_text(int error)
{
	if (error == -EMEDIUMTYPE)
		return "its pool is on neither tmpfs nor persistent memory";
	if (error == -EDQUOT)
		return "its pool does not fit in half of this user's limit on memory";
	return strerrordesc_np(-error);
}

static bool map(int fd, uint32_t count)
{
	static bool explained;
	int error;

	/*
	 * The pool file cannot be mapped into other processes. They may yet end, as the parent of a
	 * daemon does, so try again later. The process lock keeps new ones from being forked.
	 */
	if (!session_is_alone()) {
		if (!explained)
			explain("other processes share this one's sockets");
		explained = true;
		return false;
	}
	/* arena_reach() makes sure that nothing else is mapped where the file goes. */
	error = arena_reach(pool_file_place(session.arena), (size_t)count * LARGE_CHUNK)
			? pool_file_map(session.arena, fd, count)
			: -ENOMEM;
	if (error)
		explain(refusal_text(error));
	else
		mapped = count;
	state = error ? POOL_UNFIT : POOL_OURS;
	return !error;
}

/* Out of line, or its large frame would become part of every receive call. */
COLD void chunks_offer(int fd, uint32_t count)
{
	struct control_message message = { .op = CONTROL_POOL };
	uint32_t daemon_generation = load_relaxed(&session.daemon_generation);
	int result;

	assert_holds(RANK_PROCESS);
	if (!chunks_are_wanted() ||
	    (state == POOL_NONE && !map(fd, min_of(count, PERSISTENT_CHUNKS))))
		return;
	message.id = mapped;
	result = session_request(&message, fd, NULL);
	/* A shortage of descriptors may pass, so this answer is not final. */
	if (result == USE_KERNEL || result == -EMFILE)
		return;
	store_relaxed(&answered, daemon_generation + 1);
	if (result)
		explain(refusal_text(result));
	else
		log_at(LOG_INFO, "receiving into the log's pool");
}

static _Atomic uint32_t *references_at(uint64_t offset)
{
	return &session.arena->loans.references[LARGE_CHUNKS + offset / LARGE_CHUNK];
}

int64_t chunks_hold(const void *bytes, size_t length)
{
	uint64_t offset;

	if (state != POOL_OURS)
		return -1;
	offset = (uintptr_t)bytes - (uintptr_t)pool_file_place(session.arena);
	if (offset / LARGE_CHUNK >= mapped || length > LARGE_CHUNK - offset % LARGE_CHUNK)
		return -1;
	/*
	 * A borrowed chunk is safe only while our process's token is valid. acceld clears the token
	 * before it reads the refcounts, and we add to the refcount before we read the token, so
	 * one side sees the other.
	 */
	if (atomic_fetch_add(references_at(offset), HOLD) <= INT32_MAX &&
	    atomic_load(&session.arena->tokens[session.token % MAX_PROCESSES]) == session.token)
		return (int64_t)offset;
	chunks_release(offset);
	return -1;
}

void chunks_release(uint64_t offset)
{
	atomic_fetch_sub(references_at(offset), HOLD);
}

void chunks_forget(void)
{
	state = POOL_NONE;
	mapped = 0;
	store_relaxed(&answered, 0);
}

void chunks_disown(void)
{
	if (mapped)
		state = POOL_DISOWNED;
	else if (state != POOL_NONE)
		state = POOL_NONE;
}
