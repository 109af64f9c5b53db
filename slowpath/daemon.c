#include "slowpath/daemon.h"

static struct server *server_of(struct supervisor *supervisor)
{
	return &container_of(supervisor, struct acceld, supervisor)->server;
}

static void resend_captures(struct supervisor *supervisor)
{
	captures_resend(server_of(supervisor));
}

static void resend_programs(struct supervisor *supervisor)
{
	registry_resend(server_of(supervisor));
}

void acceld_init(struct acceld *acceld)
{
	const struct options *options = &acceld->options;
	struct stack *stack = &acceld->stack;

	acceld->netdev.netns = &acceld->netns;
	acceld->netdev.stack = stack;
	acceld->netdev.run_state = &acceld->run_state;
	acceld->admission = (struct admission){ stack, &acceld->netns.firewall, &options->policy };
	place_init(&acceld->placer, stack);
	acceld->supervisor = (struct supervisor){
		.stack = stack,
		.netdev = &acceld->netdev,
		.run_state = &acceld->run_state,
		.cpus = options->has_cpus ? &options->cpus : NULL,
		.scaling_policy = &options->scaling,
		.on_spawn = resend_captures,
		.on_ready = resend_programs,
	};
	acceld->broker.stack = stack;
	acceld->broker.netdev = &acceld->netdev;
	acceld->broker.admission = &acceld->admission;
	broker_init(&acceld->broker);
	acceld->server = (struct server){
		.stack = stack,
		.netdev = &acceld->netdev,
		.supervisor = &acceld->supervisor,
		.placer = &acceld->placer,
		.broker = &acceld->broker,
		.admission = &acceld->admission,
		.fd_quota = &acceld->fd_quota,
		.policy = &options->policy,
		.run_state = &acceld->run_state,
	};
	server_init(&acceld->server);
}
