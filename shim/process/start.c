/* The process starts, opens its first socket, and ends. */
#include <stdlib.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/daemon/session.h"
#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/internal.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"
#include "shim/socket/direct/tracked.h"

static _Atomic bool started;

void __lsan_do_leak_check(void) __attribute__((weak));
void __tsan_init(void) __attribute__((weak));
const char *__asan_default_options(void);

/* AddressSanitizer would refuse to start behind any preloaded library. */
EXPORT const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}

/*
 * Elision is switched off under a sanitizer, which would not see the copies that are elided. Also,
 * the leak checker stops all threads before it reads the heap, so it would hang on a lazy page.
 */
static void heed_sanitizers(void)
{
	if (!__lsan_do_leak_check && !__tsan_init)
		return;
	log_at(LOG_INFO, "not eliding copies: the program runs under a sanitizer");
	settings.elide = ELIDE_OFF;
}

static void insist_on_daemon(void)
{
	int error = session_probe();

	if (!error)
		return;
	settings.log_file = "";
	log_line("ACCEL_REQUIRE is set, but acceld does not answer at %s: %s", settings.socket,
		 session_error_text(error));
	_exit(EXIT_FAILURE);
}

/* Another library's constructor may open a socket or a file before ours has run. */
__attribute__((constructor)) void process_start(void)
{
	int saved = errno;

	process_lock();
	if (!load_relaxed(&started)) {
		memory_prepare();
		process_watch_forks();
		watch_daemon();
		settings_read();
		heed_sanitizers();
		elide_prepare();
		heed_inherited_filter();
		pin_prepare();
		persist_prepare();
		if (settings.net && settings.require && !load_relaxed(&shim_is_disabled))
			insist_on_daemon();
		store_release(&started, true);
	}
	process_unlock();
	errno = saved;
}

__attribute__((destructor)) static void stop(void)
{
	process_before_exit();
	report_counters();
}

bool process_start_for_log(void)
{
	if (secure_getenv("ACCEL_PMEM_DIR"))
		process_start();
	return settings.pmem_directory;
}

static bool wants_sockets(bool (*is_vfork_child)(void))
{
	if (unlikely(!load_acquire(&started)))
		process_start();
	if (!settings.net || load_relaxed(&shim_is_disabled) || is_vfork_child())
		return false;
	signals_take_over();
	return true;
}

bool process_wants_sockets(void)
{
	return wants_sockets(in_vfork_child);
}

bool process_wants_socket(int fd)
{
	/* A stray entry is harmless, as one from a close past the hooks is. A lost one is not. */
	return wants_sockets(file_peek(fd, ~0u) ? in_vfork_child : in_hooked_vfork_child);
}

void process_before_exit(void)
{
	/* Write log: write all records back now. Otherwise they would wait for a recovery. */
	persist_withdraw();
	/* Direct connections: a reader that has the bytes in its kernel socket needs us no more. */
	tracked_before_end(true);
}

void process_before_thread_exit(void)
{
	/* The shim's threads must not keep the process alive after the program's last one. */
	if (__libc_single_threaded || sys(SYS_gettid) == sys(SYS_getpid)) {
		persist_withdraw();
		elide_forbid(REFUSED_confined);
		tracked_escape_all(REASON_call, true);
		keeper_pause();
	}
}

struct paused process_before_daemonize(void)
{
	/* Write log: as at an exit. The child then resumes. */
	return (struct paused){ .log_withdrawn = persist_withdraw() };
}
