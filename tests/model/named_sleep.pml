/*
 * The named sleep (shim/ring/ring.h): one writer has two connections to one reader, and one write
 * to the kernel wakes that reader for both rings. No byte may be left lying while it sleeps, with
 * no help from a timer.
 *
 * The reader has a second thread, which uses connection 0 once, at any time. It may extend the
 * lease, or take the bytes that were to wake the sleeper. The window of connection 0 may be closed,
 * so that a write to it does not arrive. The sleeper waits as epoll_wait() does, or
 * as poll() does.
 *
 * ring.pml covers the order of the bytes. So a ring and a socket are only counts here, and a flush
 * is one step. Each statement is one access to shared memory, one system call, or is under a lock.
 */
#define WRITES 3

/* See ring.pml. */
#define WRONG(name) c_expr { !(strcmp)(variant, #name) }
c_code { static const char *variant; }

/* polls_until is ENDED, LEASED, or the name of a sleep. */
#define ENDED 0
#define LEASED 1
#define IS_NAME(value) (value > LEASED)
byte lease[2] = LEASED, ring[2], kernel[2];
bool window_is_closed;

/* The reader's private memory. */
byte sleep_name = LEASED;
bool by_poll, is_sleeper, is_locked, is_kicked, is_read_in_poll;

#define WILL_LOOK(value) (value == LEASED || (IS_NAME(value) && \
	(value == woken || WRONG(any_sleep_counts_as_a_lease) || \
	 (woken && WRONG(a_wake_up_serves_later_sleeps)))))
#define ARRIVES(c) (c == 1 || !window_is_closed)

inline send_to_kernel(count)
{
	kernel[c] = kernel[c] + (ARRIVES(c) -> count : 0)
}

/* begin_kernel_write() and peer_note_woken() */
inline write_to_kernel()
{
	atomic { send_to_kernel(ring[c]); ring[c] = 0 };
	seen = lease[c];
	send_to_kernel(1);
	atomic {
		if
		:: IS_NAME(seen) && (ARRIVES(c) || WRONG(unsent_bytes_count_as_a_wake_up)) &&
		   (lease[c] == seen || WRONG(poll_name_is_not_checked_again)) -> woken = seen
		:: else
		fi;
		seen = 0
	}
}

proctype writer()
{
	byte c, left = WRITES, woken, seen;

	do
	:: atomic { left > 0 -> left--; if :: c = 0 :: c = 1 fi };
		if
		:: WILL_LOOK(lease[c]) && ARRIVES(c) -> /* ring_reserve(), and then ring_commit() */
			ring[c]++;
			if
			:: WILL_LOOK(lease[c])
			:: lease[c] != ENDED && WRONG(commit_takes_a_name_for_a_lease)
			:: else -> atomic { send_to_kernel(ring[c]); ring[c] = 0 }
			fi
		:: write_to_kernel() /* It may always choose the kernel. */
		fi
	:: left == 0 -> break
	od
}

inline lock() { atomic { !is_locked -> is_locked = true } }

/* prepare_for_sleep() and polled_before_sleep() */
inline prepare(c)
{
	if
	:: WRONG(sleeper_looks_before_naming) -> has_event = has_event || ring[c]
	:: else
	fi;
	if
	:: atomic { lease[c] == LEASED && !(c == 0 && is_read_in_poll) -> lease[c] = sleep_name }
	:: lease[c] = ENDED
	fi;
	if
	:: WRONG(sleeper_looks_before_naming)
	:: else -> has_event = has_event || ring[c]
	fi
}

proctype sleeper()
{
	bool has_event;

	do
	:: lock();
		atomic { is_sleeper = true; sleep_name++ };
		prepare(0);
		prepare(1);
		is_locked = false;
		/* The kernel looks again when the thread runs, so bytes that are gone wake nobody. */
		atomic {
			has_event || kernel[0] || kernel[1] || is_kicked ->
			has_event = false;
			is_kicked = false
		};
		lock();
		atomic { is_sleeper = false; lease[0] = LEASED; lease[1] = LEASED; is_locked = false };
		atomic { kernel[0] = 0; ring[0] = 0 };
		atomic { kernel[1] = 0; ring[1] = 0 }
	od
}

inline read_beside_epoll()
{
	atomic { kernel[0] = 0; ring[0] = 0 };
	lock();
	if /* poll_list_disturb_sleep() */
	:: is_sleeper && !WRONG(epoll_sleep_is_not_disturbed) ->
		lease[0] = ENDED;
		lease[1] = ENDED;
		is_kicked = (ring[0] || ring[1]) && !WRONG(epoll_sleeper_is_not_told_of_ring_bytes)
	:: else
	fi;
	is_locked = false
}

inline read_beside_poll()
{
	lock();
	if /* direct_must_wake_poller() */
	:: is_sleeper ->
		is_read_in_poll = true;
		lease[0] = ENDED;
		if
		:: kernel[0] && !WRONG(poll_sleeper_is_not_waited_for) ->
			is_locked = false;
			atomic { !is_locked && (!is_sleeper || !kernel[0]) -> is_locked = true }
		:: else
		fi
	:: else
	fi;
	atomic { kernel[0] = 0; ring[0] = 0; is_locked = false }
}

proctype other_thread()
{
	if
	:: atomic { /* ring_extend_lease() */
		lease[0] == LEASED || (IS_NAME(lease[0]) && WRONG(a_name_is_extended)) ->
		lease[0] = LEASED
	}
	:: by_poll -> read_beside_poll()
	:: !by_poll -> read_beside_epoll()
	fi
}

init
{
	c_code { variant = getenv("VARIANT") ?: "none"; };
	atomic {
		if :: by_poll = true :: skip fi;
		if :: window_is_closed = true :: skip fi;
		run writer();
		run sleeper();
		run other_thread()
	};
	/* Nothing can move now, so the reader sleeps for good. */
	timeout;
	assert(ring[0] + ring[1] == 0)
}
