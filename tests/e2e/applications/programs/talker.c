/*
 * Talks to itself, lets each kind of wait time out, and has a signal end one. Prints "done" if all
 * went as on Linux. The tests build it with sanitizers, and run it beside libraries.
 *
 * usage: talker ADDRESS    at which it reaches its own host
 */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 20
#define BYTES 100000
#define WAIT_MS 5

#define check(condition)                                              \
	do {                                                          \
		if (!(condition)) {                                   \
			perror("talker: this is false: " #condition); \
			exit(EXIT_FAILURE);                           \
		}                                                     \
	} while (0)

static int client, server;
static volatile sig_atomic_t alarms;
/* Never freed, so that a leak checker reads it. */
static char *received;

static void open_pair(const char *host)
{
	struct sockaddr_in name = { AF_INET };
	struct sockaddr *address = (struct sockaddr *)&name;
	socklen_t size = sizeof(name);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	client = socket(AF_INET, SOCK_STREAM, 0);
	check(!bind(listener, address, size) && !listen(listener, 1));
	check(!getsockname(listener, address, &size) && inet_aton(host, &name.sin_addr));
	check(!connect(client, address, size));
	server = accept(listener, NULL, NULL);
	check(server >= 0 && !close(listener));
}

static void *send_rounds(void *unused)
{
	static char bytes[BYTES];

	for (int round = 0; round < ROUNDS; round++) {
		memset(bytes, round, sizeof(bytes));
		check(write(client, bytes, sizeof(bytes)) == sizeof(bytes));
	}
	return unused;
}

static void receive_rounds(void)
{
	static char copy[BYTES];
	pthread_t sender;

	received = malloc(BYTES);
	check(received && !pthread_create(&sender, NULL, send_rounds, NULL));
	for (int round = 0; round < ROUNDS; round++) {
		check(recv(server, received, BYTES, MSG_WAITALL) == BYTES);
		memcpy(copy, received, BYTES);
		check(copy[0] == round && !memcmp(copy, copy + 1, BYTES - 1));
	}
	check(!pthread_join(sender, NULL));
}

static void count_alarm(int number)
{
	alarms += number == SIGALRM;
}

/* The timer repeats, since a signal may come before the call. */
static void be_interrupted(void)
{
	const struct timeval period = { 0, WAIT_MS * 1000L };
	sigset_t alarm_only, none;
	char byte;

	check(!sigemptyset(&alarm_only) && !sigaddset(&alarm_only, SIGALRM));
	check(!sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count_alarm }, NULL));
	check(!setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
	check(read(server, &byte, 1) < 0 && errno == EINTR && alarms);
	check(!sigprocmask(SIG_BLOCK, &alarm_only, &none));
	alarms = 0;
	check(ppoll(&(struct pollfd){ server, POLLIN }, 1, NULL, &none) < 0 && alarms);
	check(!setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
	check(signal(SIGALRM, SIG_IGN) == count_alarm);
}

static void time_out(void)
{
	struct timeval timeout = { 0, WAIT_MS * 1000L };
	struct epoll_event event = { EPOLLIN };
	int set = epoll_create1(0);
	fd_set readable;

	check(!setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)));
	check(read(server, &event, 1) < 0 && errno == EAGAIN);
	check(!poll(&(struct pollfd){ server, POLLIN }, 1, WAIT_MS));
	check(!epoll_ctl(set, EPOLL_CTL_ADD, server, &event));
	check(!epoll_wait(set, &event, 1, WAIT_MS));
	FD_ZERO(&readable);
	FD_SET(server, &readable);
	check(!select(server + 1, &readable, NULL, NULL, &timeout));
}

static void hear_from_a_child(void)
{
	pid_t child = fork();
	int status;
	char byte;

	if (!child)
		_exit(write(client, "x", 1) != 1);
	check(waitpid(child, &status, 0) == child && !status);
	check(poll(&(struct pollfd){ server, POLLIN }, 1, -1) == 1 && read(server, &byte, 1) == 1);
}

int main(int count, char **arguments)
{
	check(count == 2);
	open_pair(arguments[1]);
	receive_rounds();
	be_interrupted();
	time_out();
	hear_from_a_child();
	return puts("done") < 0;
}
