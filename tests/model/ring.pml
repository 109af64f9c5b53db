/*
 * One direction of one stay of shim/ring/ring.h, with the doorbell of ready_set_notify() in
 * common/abi/arena.h. The writer may start the ring, end it, and die at any step, and the reader
 * may leave at any time. No byte may be lost, repeated or reordered, and no wake-up may be lost.
 *
 * The model assumes:
 *  - Sequential consistency. Each statement is one access to shared memory or one system call. It
 *    does not check the memory orders that the C code chooses.
 *  - Honest sides of one thread each, which move one byte a call. A sleeper waits on its doorbell
 *    and on the kernel's socket together.
 *  - A kernel that loses nothing, and ends the stream when the writer closes or dies.
 *
 * `leaving` also stands for the reader's having ended its own ring, which ring_must_end() treats
 * alike. check.sh runs the model, and then each wrong variant, which must fail.
 */
#define STREAM_BYTES 4
#define RING_BYTES 2
#define KERNEL_BUFFER 1

#define WRITER 0
#define READER 1

/*
 * True in the wrong variant that the environment names, so one verifier serves them all. Without
 * the parentheses, spin would take the call for a side effect.
 */
#define WRONG(name) c_expr { !(strcmp)(variant, #name) }
c_code { static const char *variant; }

/* struct direct_rings, where `ended` and `consumed` are one word. Each byte is its own position. */
bool invites, started, wants_space, leaving, ended;
byte kernel_bytes, written, origin, consumed;
byte ring[RING_BYTES];

/* Each side's struct ready_set, and whether its doorbell is readable. */
bool changed[2], asleep[2], doorbell[2];

chan kernel = [KERNEL_BUFFER] of { byte };
bool fin, dead;

/* What the programs have seen. `sent` counts the bytes whose write() has returned. */
byte sent, received;
bool writer_done, reader_done;

inline notify(side)
{
	if
	:: WRONG(notifier_wakes_before_its_change)
	:: else -> changed[side] = true
	fi;
	if
	:: asleep[side] ->
		if
		:: atomic { asleep[side] -> asleep[side] = false }; doorbell[side] = true
		:: else
		fi
	:: else
	fi;
	if
	:: WRONG(notifier_wakes_before_its_change) -> changed[side] = true
	:: else
	fi
}

/* Returns once the ready set or the kernel has an event, as epoll_wait() does. */
inline wait(side, kernel_event)
{
	do
	:: atomic { changed[side] -> changed[side] = false }; break
	:: kernel_event -> break
	:: else ->
		asleep[side] = true;
		if
		:: changed[side] && !WRONG(sleeper_does_not_look_again)
		:: else -> doorbell[side] || kernel_event; doorbell[side] = false
		fi;
		asleep[side] = false
	od
}

/* ring_end(), and the resend. */
inline end_ring()
{
	ended = true;
	position = consumed;
	do
	:: position < written ->
		kernel ! ring[(position - origin) % RING_BYTES];
		position++
	:: else -> break
	od;
	position = 0;
	on_ring = false
}

proctype writer() provided (!dead)
{
	byte position;
	bool on_ring;

	do
	:: !started && !ended && invites && !leaving -> /* ring_start() */
		kernel_bytes = sent;
		started = true;
		on_ring = true
	:: !ended -> end_ring()
	:: !on_ring && sent < STREAM_BYTES -> atomic { kernel ! sent; sent++ }
	:: on_ring && sent < STREAM_BYTES ->
reserve:	position = consumed; /* ring_reserve() */
		if
		:: leaving -> wants_space = false; end_ring()
		:: else ->
			if
			:: written - position == RING_BYTES ->
				if
				:: wants_space -> wait(WRITER, false)
				:: else ->
					wants_space = true;
					if
					:: WRONG(writer_does_not_reserve_again) ->
						wait(WRITER, false)
					:: else
					fi
				fi;
				goto reserve
			:: written == position -> origin = written
			:: else
			fi;
			atomic { wants_space = false; position = 0 };
			ring[(written - origin) % RING_BYTES] = sent;
			written++; /* ring_commit() */
			if
			:: leaving && !WRONG(commit_does_not_check_for_leaving) -> end_ring()
			:: else -> notify(READER)
			fi;
			sent++
		fi
	:: ended && sent == STREAM_BYTES -> fin = true; break /* close() */
	:: sent == STREAM_BYTES -> break /* The program makes no further call. */
	od;
	writer_done = true
}

/* How many of the ring's bytes the reader has had from the kernel. */
#define RESENT (kernel_read > kernel_bytes -> kernel_read - kernel_bytes : 0)

inline deliver()
{
	assert(value == received);
	received++;
	value = 0
}

proctype reader()
{
	byte kernel_read, position, value;
	bool mapped = true, kernel_ended, found_ended;

	invites = true;
	do
	:: !leaving -> leaving = true; notify(WRITER)
	:: leaving && mapped ->
		if
		:: WRONG(leaver_trusts_peek) && (kernel_read < kernel_bytes || ended) ->
			mapped = false
		:: else
		fi;
		/* ring_has_unread(). Only this process moves `consumed`. */
		position = written;
		atomic {
			mapped = mapped && position - consumed > RESENT;
			position = 0
		};
		goto read
	:: !leaving || !mapped ->
read:		if /* ring_peek() */
		:: mapped && started && !(kernel_ended && WRONG(end_of_stream_ignores_the_ring))
		:: else -> goto use_kernel
		fi;
		found_ended = ended;
		if
		:: kernel_read < kernel_bytes && !WRONG(ring_overtakes_the_kernel) ->
			goto use_kernel
		:: found_ended && !kernel_ended -> goto use_kernel
		:: else -> assert(kernel_read <= kernel_bytes || found_ended)
		fi;
		position = consumed + RESENT;
		if
		:: position < written
		:: else -> goto use_kernel
		fi;
		position = (position - origin) % RING_BYTES;
		atomic { value = ring[position]; position = 0 };
		if /* ring_consume() */
		:: atomic {
			ended == found_ended || WRONG(consume_ignores_the_end) ->
			consumed++;
			deliver()
		};
			if
			:: wants_space -> notify(WRITER)
			:: else
			fi
		:: else ->
use_kernel:		atomic { position = 0; value = 0; found_ended = false };
			if
			:: kernel_ended -> break
			:: atomic { kernel ? value -> kernel_read++; deliver() }
			:: !kernel_ended && len(kernel) == 0 && fin -> kernel_ended = true
			:: len(kernel) == 0 && !fin -> wait(READER, (len(kernel) > 0 || fin))
			fi
		fi
	od;
	reader_done = true
}

init
{
	c_code { variant = getenv("VARIANT") ?: "none"; };
	atomic { run writer(); run reader() };
	if
	:: atomic { dead = true; fin = true }
	:: skip /* The writer never dies, so no FIN can cover for a lost wake-up. */
	fi;
	/* Nothing can move now, so whatever has not happened never will. */
	timeout;
	assert(received >= sent);
	assert(writer_done || dead);
	assert(reader_done || !fin)
}
