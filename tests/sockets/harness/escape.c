#include "../suite.h"
#include "raw.h"

#include <spawn.h>
#include <stdio.h>
#include <sys/ioctl.h>

static char *const do_nothing[] = { "/bin/true", NULL };

void by_fdopen(int fd)
{
	assert_non_null(fdopen(fd, "r+"));
}

void by_dup2(int fd)
{
	assert_returns(dup2(fd, STDIN_FILENO), STDIN_FILENO);
	assert_returns(dup2(idle_pipe(), STDIN_FILENO), STDIN_FILENO);
}

/* Execs a program that inherits only this socket, so that no other is handed back by the exec. */
static void exec_with_only(int fd)
{
	close_range(STDERR_FILENO + 1, ~0u, CLOSE_RANGE_CLOEXEC);
	fcntl(fd, F_SETFD, 0);
	execv(do_nothing[0], do_nothing);
	_exit(EXIT_FAILURE);
}

void by_exec(int fd)
{
	child_finish(child_start(exec_with_only, fd));
}

void by_vfork(int fd)
{
	child_finish(child_start_by_vfork(exec_with_only, fd));
}

void by_spawn(int fd)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	assert_returns(posix_spawn_file_actions_init(&actions), 0);
	assert_returns(posix_spawn_file_actions_adddup2(&actions, fd, STDIN_FILENO), 0);
	assert_returns(posix_spawn(&child, do_nothing[0], &actions, NULL, do_nothing, environ), 0);
	child_finish(child);
}

void by_passing(int fd)
{
	int channel[2];

	must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel));
	pass_descriptor(channel[0], fd);
	must(close(receive_descriptor(channel[1])));
}

/* The socket has no owner (F_SETOWN), so O_ASYNC raises no signal. */
void by_o_async(int fd)
{
	assert_returns(fcntl(fd, F_SETFL, must(fcntl(fd, F_GETFL)) | O_ASYNC), 0);
}

void by_option(int fd)
{
	set_int_option(fd, SOL_SOCKET, SO_PRIORITY, 3);
}

void hand_back(int fd, escape_route *route)
{
	assert_carried(fd);
	route(fd);
	assert_handed_back(fd);
}

/* A hand-back makes a new socket, which each process fetches at its next call. */
static void fetch_new_socket(int fd)
{
	ioctl(fd, FIONREAD, &(int){ 0 });
}

bool is_handed_back(int fd)
{
	fetch_new_socket(fd);
	return kernel_carries(fd);
}

void expect_raw_text(int fd, const char *text)
{
	char got[256] = "";
	int length = (int)strlen(text);
	int unread = 0;

	fetch_new_socket(fd);
	await(must(RAW(ioctl, fd, FIONREAD, &unread)) == 0 && unread >= length);
	assert_returns(RAW(read, fd, got, length), length);
	assert_string_equal(got, text);
}

struct envelope {
	struct msghdr message;
	struct iovec data;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static struct cmsghdr *prepare(struct envelope *envelope)
{
	*envelope = (struct envelope){
		.message = { .msg_iov = &envelope->data,
			     .msg_iovlen = 1,
			     .msg_control = envelope->control,
			     .msg_controllen = sizeof(envelope->control) },
		.data = { &envelope->byte, 1 },
	};
	return (struct cmsghdr *)envelope->control;
}

void pass_descriptor(int channel, int fd)
{
	struct envelope envelope;
	struct cmsghdr *header = prepare(&envelope);

	header->cmsg_len = CMSG_LEN(sizeof(fd));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	assert_returns(sendmsg(channel, &envelope.message, 0), 1);
}

int receive_descriptor(int channel)
{
	struct envelope envelope;
	struct cmsghdr *header = prepare(&envelope);
	int fd;

	assert_returns(recvmsg(channel, &envelope.message, 0), 1);
	assert_int_equal(header->cmsg_type, SCM_RIGHTS);
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	return fd;
}
