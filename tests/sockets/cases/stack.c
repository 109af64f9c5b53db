/*
 * Calls fit the stacks of small threads, coroutines and signal handlers. Each is the first of its
 * kind in its process, and runs on a stack filled with a pattern, which shows how deep it went.
 */
#include "../harness/depth.h"
#include "../suite.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

static struct pair pair;
static struct listener listener;
static int file, set, pipe_ends[2];
static char *bytes, *copy;

static void open_first_sockets(void)
{
	listener = tested_listener(BACKLOG);
}

static void connect_and_accept(void)
{
	int fd = tested_socket(0);

	must(connect_to(fd, listener.address));
	must(close(must(accept(listener.fd, NULL, NULL))));
	must(close(fd));
	must(close(listener.fd));
}

static void opening_and_closing(void)
{
	assert_fits(open_first_sockets, ANY_CALL_BYTES);
	assert_fits(connect_and_accept, ANY_CALL_BYTES);
}

static void exchange(void)
{
	char byte = 0;

	assert_returns(write(pair.fd, &byte, 1), 1);
	assert_returns(read(pair.fd, &byte, 1), 1);
}

static void request_and_reply(void)
{
	pair = pair_holding("xx");
	assert_fits(exchange, REQUEST_BYTES);
}

static void time_out(void)
{
	static fd_set readable;
	struct epoll_event event = { .events = EPOLLIN };
	char byte;

	file = idle_pipe();
	set_timeout(pair.fd, SO_RCVTIMEO, 5);
	assert_fails(recv(pair.fd, &byte, 1, 0), EAGAIN);
	assert_returns(poll((struct pollfd[]){ { pair.fd, POLLIN, 0 }, { file, POLLIN, 0 } }, 2, 5),
		       0);
	FD_SET(pair.fd, &readable);
	assert_returns(select(pair.fd + 1, &readable, NULL, NULL, &(struct timeval){ 0, 5000 }), 0);
	set = must(epoll_create1(0));
	must(epoll_ctl(set, EPOLL_CTL_ADD, pair.fd, &event));
	assert_returns(epoll_wait(set, &event, 1, 5), 0);
}

static void sleeping(void)
{
	pair = pair_open();
	assert_fits(time_out, ANY_CALL_BYTES);
}

static void control_socket(void)
{
	static struct tcp_info info;

	set_int_option(pair.fd, IPPROTO_TCP, TCP_NODELAY, 1);
	must(getsockopt(pair.fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
	must(ioctl(pair.fd, FIONREAD, &(int){ 0 }));
	must(fcntl(pair.fd, F_SETFL, O_NONBLOCK));
	must(close(must(dup2(pair.fd, 100))));
	must(syscall(SYS_shutdown, pair.fd, SHUT_WR));
}

static void options_and_descriptors(void)
{
	pair = pair_open();
	assert_fits(control_socket, ANY_CALL_BYTES);
}

static void send_files(void)
{
	assert_returns(sendfile(pair.fd, file, &(off_t){ 0 }, 4096), 4096);
	assert_returns(sendfile(pair.fd, file, NULL, 8192), 8192);
	assert_returns(splice(pair.fd, NULL, pipe_ends[1], NULL, 1, 0), 1);
}

static void sendfile_and_splice(void)
{
	pair = pair_holding("x");
	file = stream_file(8192);
	must(pipe(pipe_ends));
	assert_fits(send_files, ANY_CALL_BYTES);
}

static long call_send_much(int fd)
{
	stream_send(fd, 0, 8 * MIB);
	return 0;
}

static void relay_large_buffers(void)
{
	for (int round = 0; round < 8; round++) {
		assert_returns(recv(pair.fd, bytes, MIB, MSG_WAITALL), MIB);
		memcpy(copy + round, bytes, MIB - round);
		assert_returns(pwrite(file, copy, MIB, 0), MIB);
		assert_returns(pread(file, bytes, MIB, 0), MIB);
	}
	bytes = realloc(bytes, 2 * MIB);
	must(madvise(copy, MIB, MADV_DONTNEED));
	must(mprotect(copy, MIB, PROT_READ));
	must(munmap(copy, MIB));
	free(bytes);
}

static void prepare_relay(void)
{
	pair = pair_open();
	file = stream_file(1);
	bytes = malloc(MIB);
	copy = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	task_start(call_send_much, pair.peer);
}

/* The end-to-end tests also run this with every copy elided. */
static void large_copies(void)
{
	prepare_relay();
	assert_fits(relay_large_buffers, ANY_CALL_BYTES);
}

static void fork_and_wait(void)
{
	pid_t child = must(fork());

	if (!child)
		_exit(EXIT_SUCCESS);
	assert_returns(waitpid(child, NULL, 0), child);
}

static void forking(void)
{
	pair = pair_open();
	set = watch_one(pair.fd, EPOLLIN);
	assert_fits(fork_and_wait, ANY_CALL_BYTES);
}

static volatile sig_atomic_t handled;

static void exchange_in_handler(int number)
{
	(void)number;
	if (!handled++)
		exchange();
}

/* The kernel's signal frame fills a stack of the minimum size, so the handler's calls need more. */
static void handler_on_the_least_signal_stack(void)
{
	const size_t size = sysconf(_SC_MINSIGSTKSZ) + REQUEST_BYTES;
	const struct sigaction action = { .sa_handler = exchange_in_handler,
					  .sa_flags = SA_ONSTACK };
	const struct timeval period = { 0, 1000 };

	pair = pair_holding("x");
	must(sigaltstack(&(stack_t){ .ss_sp = guarded_stack(size), .ss_size = size }, NULL));
	must(sigaction(SIGALRM, &action, NULL));
	int idle = pair_open().fd;

	must(setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL));
	while (handled < 3)
		assert_fails(call_recv(idle), EINTR);
}

static void *relay_and_sleep(void *unused)
{
	relay_large_buffers();
	time_out();
	return unused;
}

/* Thread-local variables of every library come out of this stack too. */
static void least_thread_stack(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	prepare_relay();
	assert_returns(pthread_attr_init(&attributes), 0);
	assert_returns(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN), 0);
	assert_returns(pthread_create(&thread, &attributes, relay_and_sleep, NULL), 0);
	assert_returns(pthread_join(thread, NULL), 0);
}

static const struct suite_case cases[] = {
	CASE(opening_and_closing),
	CASE(request_and_reply),
	CASE(sleeping),
	CASE(options_and_descriptors),
	CASE(sendfile_and_splice),
	CASE(large_copies),
	CASE(forking),
	CASE(handler_on_the_least_signal_stack),
	CASE(least_thread_stack),
};

GROUP(stack, cases);
