#include <stdlib.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/daemon/session.h"
#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/process.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"

static _Atomic bool started;

void __lsan_do_leak_check(void) __attribute__((weak));
void __tsan_init(void) __attribute__((weak));
const char *__asan_default_options(void);

/* AddressSanitizer would refuse to start behind any preloaded library. */
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}

/*
 * A sanitizer would miss the copies that are elided. And the leak checker stops all threads, the
 * fault thread too, before it reads every block.
 */
static void make_way_for_sanitizers(void)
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
		settings_read();
		make_way_for_sanitizers();
		elide_prepare();
		process_heed_inherited_filter();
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
	persist_withdraw();
	report_counters();
}

bool process_wants_sockets(void)
{
	if (unlikely(!load_acquire(&started)))
		process_start();
	if (!settings.net || load_relaxed(&shim_is_disabled) || in_vfork_child())
		return false;
	signals_take_over();
	return true;
}

void process_before_confinement(void)
{
	if (process_wants_sockets())
		session_attach();
}
