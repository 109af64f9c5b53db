/*
 * Fuzzes the control protocol: clients send acceld any messages, with any descriptors. Each must be
 * answered as common/abi/control.h says, and nothing may be left once the clients have gone.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/fuzz/control/control.h"

/* What meson takes for a test that was skipped. */
#define EXIT_SKIPPED 77

static int bystander;

static void wait_a_while(void)
{
	daemon_pass(take_duration());
}

static action_fn *const actions[] = {
	ask,
	ask,
	ask,
	move_a_connection,
	use_broker,
	outlive_daemon,
	live_a_connection,
	use_endpoint,
	use_endpoint,
	wait_a_while,
	send_and_die,
	descriptors_meddle,
	daemon_trouble,
};

/* Checks that the bystander, a well-behaved client, is served whatever the others do. */
static void ask_as_bystander(void)
{
	struct control_message message = { .op = CONTROL_STATS };
	ssize_t length;

	require(message_send(bystander, &message, control_finish_request(&message), NULL, 0) > 0);
	daemon_run(-1);
	length = message_receive(bystander, &message, sizeof(message), NULL, 0);
	require(length > 0 && control_reply_is_valid(&message, (size_t)length) && message.length);
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	if (!namespace_enter()) {
		fprintf(stderr, "skipped: cannot make a network namespace: %s\n", strerror(errno));
		exit(EXIT_SKIPPED);
	}
	descriptors_make_foreign();
	require(namespace_enter());
	namespace_configure();
	daemon_start();
	return 0;
}

/* Sockets that linger are closed by other threads. */
static void await_descriptor_count(uint32_t wanted)
{
	for (int naps = 0; count_descriptors() != wanted; naps++) {
		if (naps == 5000)
			fail_at(__FILE__, __LINE__, "%d descriptors were left open",
				(int)(count_descriptors() - wanted));
		usleep(1000);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint32_t descriptors = count_descriptors();

	input_begin(data, size);
	daemon_reset();
	bystander = daemon_connect();
	daemon_run(-1);

	input_play(actions, ARRAY_SIZE(actions), ask_as_bystander);

	clients_end_all();
	members_end_all();
	close(bystander);
	descriptors_close_all();
	daemon_assert_idle();
	await_descriptor_count(descriptors);
	return 0;
}
