#include "slowpath/reload.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/util/service_manager.h"

static sigset_t hang_up;

/* Does the part of applying @options that can fail, before anything has changed. */
static bool prepare(struct acceld *acceld, const struct options *options)
{
	if (!options->policy.userfaultfd_user_count || acceld->server.fault_device >= 0)
		return true;
	acceld->server.fault_device = open("/dev/userfaultfd", O_RDWR | O_CLOEXEC);
	return acceld->server.fault_device >= 0 ||
	       fail("cannot open /dev/userfaultfd: %s; %s, or drop --userfaultfd-users",
		    strerror(errno),
		    errno == ENOENT ? "use a kernel or container that has it"
				    : "run acceld as root with access to that device");
}

/* Acts on acceld->options. At the start there is no device, program or fast path yet. */
static void apply(struct acceld *acceld)
{
	const struct options *options = &acceld->options;

	acceld->stack.cc = options->cc;
	acceld->stack.time_wait = options->time_wait;
	supervisor_rescale(&acceld->supervisor);
	accounts_set_limits(&acceld->stack, &options->policy.limits);
	admission_review(&acceld->admission);
	broker_review(&acceld->broker);
}

static bool reload(struct acceld *acceld)
{
	static struct options fresh;
	struct setting_names waiting;

	if (!options_reread(&fresh, &acceld->options, &waiting) || !prepare(acceld, &fresh))
		return fail("the reload has failed, and the old settings stay; correct the fault "
			    "above and reload again");
	acceld->options = fresh;
	apply(acceld);
	if (waiting.text[0])
		log_line("reloaded; restart acceld for the change of %s", waiting.text);
	else
		log_line("reloaded");
	return true;
}

static void on_hang_up(struct watch *watch)
{
	struct acceld *acceld = container_of(watch, struct acceld, reload_signal);
	struct signalfd_siginfo ignored;
	char state[64];

	if (read(watch->fd, &ignored, sizeof(ignored)) < 0)
		return;
	snprintf(state, sizeof(state), "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_now());
	notify_service_manager(state);
	if (reload(acceld))
		stat_add(acceld->stack.stats, reloads, 1);
	else
		stat_add(acceld->stack.stats, reloads_failed, 1);
	notify_service_manager("READY=1");
}

void reload_defer(void)
{
	sigemptyset(&hang_up);
	sigaddset(&hang_up, SIGHUP);
	/*
	 * SIG_IGN is for the fast path to inherit. Linux still queues the signal while it is
	 * blocked.
	 */
	signal(SIGHUP, SIG_IGN);
	sigprocmask(SIG_BLOCK, &hang_up, NULL);
}

bool reload_start(struct acceld *acceld)
{
	if (!loop_add(&acceld->reload_signal, signalfd(-1, &hang_up, SFD_CLOEXEC | SFD_NONBLOCK),
		      on_hang_up))
		return fail("cannot watch for SIGHUP: %s; check acceld's limits", strerror(errno));
	if (!prepare(acceld, &acceld->options))
		return false;
	apply(acceld);
	return true;
}
