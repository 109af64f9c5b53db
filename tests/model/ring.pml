/*
 * One direction of a direct connection (shim/ring/ring.h). The stream switches between the kernel
 * and the ring any number of times, as leases begin and end. The writer may flush at any time, may
 * close with a flush unfinished, and may die at any step. Either side may leave, and the connection
 * may then be taken over again.
 *
 * No byte may be lost, repeated or reordered. A stream that ends cleanly must be complete. A reader
 * that sleeps on the kernel's socket must be woken by every later write, with no help from a timer.
 *
 * The model assumes:
 *  - Sequential consistency. Each statement is one access to shared memory or one system call. The
 *    variants that swap two accesses show which orders the C code must keep.
 *  - Honest sides of one thread each. A write has one or two bytes, and a read one.
 *  - A kernel that loses bytes only together with a reset.
 *
 * `leaving` stands for every flag that ring_must_leave() tests. check.sh runs the model, and then
 * each wrong variant, which must fail. With -DSTREAM_BYTES=4 it has 14 million states, and needs
 * a gigabyte.
 */
#ifndef STREAM_BYTES
#define STREAM_BYTES 3
#endif
#define RING_BYTES 2
#define KERNEL_BUFFER 1

/*
 * True in the wrong variant that the environment names, so one verifier serves them all. Without
 * the parentheses, spin would take the call for a side effect.
 */
#define WRONG(name) c_expr { !(strcmp)(variant, #name) }
c_code { static const char *variant; }

/* struct direct_rings. `flushing` and `consumed` are one word. Each byte is its stream position. */
bool lease, leaving, flushing;
byte kernel_bytes, written, origin, consumed;
byte ring[RING_BYTES];
#define INDEX(position) ((position + STREAM_BYTES * RING_BYTES - origin) % RING_BYTES)

/* acceld grants new memory only when both sides have given up the old. */
mtype = { GRANTED, MAPPED, UNMAPPED };
mtype writer_memory = GRANTED, reader_memory = MAPPED;
bool taken_over_again;

chan kernel = [KERNEL_BUFFER] of { byte };
bool closed, reset, dead;

/* What the programs have seen. `sent` counts the bytes whose write() has returned. */
byte sent, received;
bool writer_done, reader_done;

/* ring_count_kernel_bytes(). The writer skips this when it has no memory. */
inline count_kernel_bytes()
{
	if
	:: atomic { writer_memory == MAPPED -> kernel_bytes = kernel_written }
	:: else
	fi
}

/* ring_flush(). The writer's main loop sends the bytes. */
inline begin_flush()
{
	if
	:: WRONG(flush_reads_the_position_before_fixing_it) -> next = consumed; flushing = true
	:: else -> flushing = true; next = consumed
	fi
}

inline finish_flush()
{
	if
	:: WRONG(flush_counts_before_it_ends) -> count_kernel_bytes()
	:: else
	fi;
	atomic { consumed = written; flushing = false; next = 0 };
	count_kernel_bytes()
}

inline write_to_ring()
{
	if /* ring_reserve() */
	:: atomic { written == consumed -> length = 1 }; origin = written
	:: atomic { written == consumed && sent + 2 <= STREAM_BYTES -> length = 2 }; origin = written
	:: atomic { written != consumed -> length = 1 };
		if
		:: WRONG(origin_moves_under_unread_bytes) -> origin = written
		:: else
		fi
	fi;
	atomic {
		ring[INDEX(written)] = sent;
		if
		:: length == 2 -> ring[INDEX(written + 1)] = sent + 1
		:: else
		fi
	};
	if /* ring_commit() */
	:: WRONG(commit_checks_the_lease_first) -> polled = lease; written = written + length
	:: else -> written = written + length; polled = lease
	fi;
	if
	:: atomic { polled && !leaving -> polled = false }
	:: else ->
		if /* ring_withdraw() */
		:: atomic {
			consumed == written - length && !WRONG(late_commit_is_only_flushed) ->
			if
			:: WRONG(withdrawal_moves_written_back) -> written = consumed
			:: else -> consumed = written
			fi;
			length = 0
		}
		:: else ->
			if
			:: WRONG(late_commit_is_only_withdrawn)
			:: else -> begin_flush()
			fi
		fi
	fi;
	atomic { sent = sent + length; length = 0; polled = false }
}

#define RING_IS_EMPTY (writer_memory != MAPPED || written == consumed)

proctype writer()
{
	byte kernel_written, next, length;
	bool polled;

	{ do
	:: atomic { writer_memory == GRANTED -> writer_memory = MAPPED };
		if
		:: WRONG(earlier_kernel_bytes_are_not_counted)
		:: else -> count_kernel_bytes()
		fi
	/* The writer may always choose the kernel, as when the lease has run out. */
	:: !flushing && sent < STREAM_BYTES && len(kernel) < KERNEL_BUFFER &&
	   (RING_IS_EMPTY || WRONG(kernel_overtakes_the_ring)) ->
		atomic { kernel ! sent; kernel_written++; sent++ };
		count_kernel_bytes()
	/* Withdrawn bytes use up positions but not the stream, so `written` needs its own bound. */
	:: !flushing && sent < STREAM_BYTES && writer_memory == MAPPED && lease && !leaving &&
	   written - consumed < RING_BYTES && written < STREAM_BYTES ->
		write_to_ring()
	:: !flushing && !RING_IS_EMPTY -> begin_flush()
	/* While the kernel is full, the flush stays partial and the program goes on. */
	:: atomic {
		flushing && next < written && len(kernel) < KERNEL_BUFFER ->
		kernel ! ring[INDEX(next)];
		kernel_written++;
		next++
	};
		if
		:: WRONG(partial_flush_is_counted) -> count_kernel_bytes()
		:: else
		fi
	:: flushing && next >= written -> finish_flush()
	:: atomic { writer_memory == MAPPED && !flushing && written == consumed ->
		writer_memory = UNMAPPED }
	:: closed = true; break
	:: !flushing -> break /* The program makes no further call. */
	od } unless { dead };
	atomic { writer_done = true; kernel_written = 0; next = 0; length = 0; polled = false }
}

#define KERNEL_EVENT (len(kernel) > 0 || closed)

inline deliver()
{
	assert(value == received);
	received++;
	value = 0
}

/* ring_peek(). Sets `has_byte`, and copies that byte to `value`. */
inline peek()
{
	atomic { found = consumed; found_flushing = flushing };
	if
	:: WRONG(peek_loads_the_count_first) -> count = kernel_bytes; end = written
	:: else -> end = written; count = kernel_bytes
	fi;
	atomic {
		position = found + (found_flushing && kernel_read > count -> kernel_read - count : 0);
		if
		:: kernel_read < count && !WRONG(ring_overtakes_the_kernel) &&
		   !(kernel_ended && WRONG(ring_is_read_after_a_gap))
		:: found_flushing && !kernel_ended && !WRONG(ring_is_read_during_a_flush)
		:: kernel_ended && WRONG(end_of_stream_ignores_the_ring)
		:: else ->
			if
			:: end < found || end - found > RING_BYTES ->
				/* An honest writer never gets RING_CORRUPT. */
				assert(consumed != found || flushing != found_flushing)
			:: else -> has_byte = position < end
			fi
		fi;
		count = 0;
		end = 0
	};
	if
	:: has_byte ->
		position = INDEX(position);
		atomic { value = ring[position]; position = 0 }
	:: atomic { !has_byte -> position = 0; found = 0; found_flushing = false }
	fi
}

/* ring_consume() */
inline consume()
{
	atomic {
		if
		:: consumed == found && flushing == found_flushing -> consumed++; deliver()
		:: else ->
			if
			:: WRONG(consume_ignores_a_flush) -> deliver()
			:: else
			fi
		fi;
		has_byte = false;
		value = 0;
		found = 0;
		found_flushing = false
	}
}

inline read_kernel()
{
	if
	:: atomic { kernel ? value -> kernel_read++; deliver() }
	:: atomic { len(kernel) == 0 && closed -> kernel_ended = true }
	fi
}

proctype reader()
{
	byte kernel_read, found, count, end, position, value;
	bool found_flushing, has_byte, kernel_ended, left;

	do
	:: atomic { reader_memory == GRANTED -> reader_memory = MAPPED; left = false }
	:: atomic { reader_memory == MAPPED && !left && !lease -> lease = true }
	/* Reading the kernel's socket is safe at any time. */
	:: !kernel_ended && KERNEL_EVENT -> read_kernel()
	:: !kernel_ended && reader_memory != MAPPED -> read_kernel()
	:: kernel_ended && reader_memory != MAPPED -> break
	/* A read that does not wait. */
	:: reader_memory == MAPPED ->
		peek();
		if
		:: has_byte -> consume()
		:: !has_byte && kernel_ended -> break
		:: else
		fi
	/* A read that sleeps. */
	:: reader_memory == MAPPED && !kernel_ended ->
		if
		:: WRONG(sleeper_looks_before_ending_its_lease)
		:: else -> lease = false
		fi;
		peek();
		if
		:: has_byte -> consume()
		:: else -> lease = false; read_kernel()
		fi
	/* An edge-triggered wait. It leaves unread bytes in the ring, and waits for new ones. */
	:: atomic { reader_memory == MAPPED && !kernel_ended -> lease = false };
		end = written;
		if
		:: atomic { KERNEL_EVENT -> end = 0 }
		:: atomic {
			!KERNEL_EVENT && writer_done ->
			assert(written == end || written == consumed);
			end = 0
		}
		fi
	:: atomic { reader_memory == MAPPED && !left -> lease = false }; /* ring_leave() */
		atomic { leaving = true; left = true }
	:: atomic { reader_memory == MAPPED && left -> count = kernel_bytes }; /* ring_end_of_flush() */
		found = consumed;
		atomic {
			if
			:: written == found || count + written - found <= kernel_read ->
				reader_memory = UNMAPPED
			:: flushing && WRONG(leaver_trusts_a_flush) -> reader_memory = UNMAPPED
			:: else
			fi;
			count = 0;
			found = 0
		}
	:: d_step { /* acceld grants new memory. */
		reader_memory == UNMAPPED && writer_memory == UNMAPPED && !taken_over_again ->
		taken_over_again = true;
		leaving = false;
		kernel_bytes = 0;
		written = 0;
		origin = 0;
		consumed = 0;
		ring[0] = 0;
		ring[1] = 0;
		reader_memory = GRANTED;
		writer_memory = GRANTED
	}
	od;
	/* The program is told that the stream has ended. */
	assert(received >= sent || reset);
	reader_done = true
}

init
{
	c_code { variant = getenv("VARIANT") ?: "none"; };
	atomic { run writer(); run reader() };
	if
	:: atomic { !writer_done -> dead = true; closed = true }
	:: atomic { /* A reset discards the bytes that the kernel has not delivered. */
		!writer_done && len(kernel) > 0 ->
		kernel ? _;
		dead = true;
		closed = true;
		reset = true
	}
	:: timeout /* The writer has not died, so no FIN can cover for a lost wake-up. */
	fi;
	/* Nothing can move now, so whatever has not happened never will. */
	timeout;
	assert(received >= sent || reset);
	assert(reader_done || !closed)
}
