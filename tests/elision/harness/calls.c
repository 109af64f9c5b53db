#include "calls.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BYTES t.parts->iov_base, t.parts->iov_len
#define PARTS t.parts, t.count
#define ROOM t.parts->iov_len
#define MESSAGE (&(struct msghdr){ .msg_iov = t.parts, .msg_iovlen = t.count })

/* clang-format off */
/*	  name		 media	    vector position  call */
#define INPUTS(X) \
	X(read,		 ON_ANY,    false, false, read(t.fd, BYTES)) \
	X(read_chk,	 ON_ANY,    false, false, __read_chk(t.fd, BYTES, ROOM)) \
	X(readv,	 ON_ANY,    true,  false, readv(t.fd, t.parts, t.count)) \
	X(pread,	 ON_FILE,   false, true,  pread(t.fd, BYTES, t.offset)) \
	X(pread_chk,	 ON_FILE,   false, true,  __pread_chk(t.fd, BYTES, t.offset, ROOM)) \
	X(preadv,	 ON_FILE,   true,  true,  preadv(t.fd, t.parts, t.count, t.offset)) \
	X(raw_pread,	 ON_FILE,   false, true,  syscall(SYS_pread64, t.fd, BYTES, t.offset)) \
	X(raw_preadv,	 ON_FILE,   true,  true,  syscall(SYS_preadv, t.fd, PARTS, t.offset, 0)) \
	X(preadv2,	 ON_FILE,   true,  true,  preadv2(t.fd, t.parts, t.count, t.offset, 0)) \
	X(preadv2_next,	 ON_ANY,    true,  false, preadv2(t.fd, t.parts, t.count, -1, 0)) \
	X(recv,		 ON_SOCKET, false, false, recv(t.fd, BYTES, 0)) \
	X(recv_chk,	 ON_SOCKET, false, false, __recv_chk(t.fd, BYTES, ROOM, 0)) \
	X(recvfrom,	 ON_SOCKET, false, false, recvfrom(t.fd, BYTES, 0, NULL, NULL)) \
	X(recvfrom_chk,	 ON_SOCKET, false, false, __recvfrom_chk(t.fd, BYTES, ROOM, 0, NULL, NULL)) \
	X(recvmsg,	 ON_SOCKET, true,  false, recvmsg(t.fd, MESSAGE, 0))

#define OUTPUTS(X) \
	X(write,	 ON_ANY,    false, false, write(t.fd, BYTES)) \
	X(writev,	 ON_ANY,    true,  false, writev(t.fd, t.parts, t.count)) \
	X(pwrite,	 ON_FILE,   false, true,  pwrite(t.fd, BYTES, t.offset)) \
	X(pwritev,	 ON_FILE,   true,  true,  pwritev(t.fd, t.parts, t.count, t.offset)) \
	X(raw_pwrite,	 ON_FILE,   false, true,  syscall(SYS_pwrite64, t.fd, BYTES, t.offset)) \
	X(raw_pwritev,	 ON_FILE,   true,  true,  syscall(SYS_pwritev, t.fd, PARTS, t.offset, 0)) \
	X(pwritev2,	 ON_FILE,   true,  true,  pwritev2(t.fd, t.parts, t.count, t.offset, 0)) \
	X(pwritev2_next, ON_ANY,    true,  false, pwritev2(t.fd, t.parts, t.count, -1, 0)) \
	X(send,		 ON_SOCKET, false, false, send(t.fd, BYTES, 0)) \
	X(sendto,	 ON_SOCKET, false, false, sendto(t.fd, BYTES, 0, NULL, 0)) \
	X(sendmsg,	 ON_SOCKET, true,  false, sendmsg(t.fd, MESSAGE, 0))
/* clang-format on */

#define DEFINE_CALL(name, media, vector, position, call) \
	static ssize_t by_##name(struct transfer t)      \
	{                                                \
		return call;                             \
	}
#define LIST_CALL(name, media, vector, position, call) \
	{ #name, by_##name, media, vector, position },

INPUTS(DEFINE_CALL)
OUTPUTS(DEFINE_CALL)

const struct transfer_call input_calls[INPUT_CALLS] = { INPUTS(LIST_CALL) };
const struct transfer_call output_calls[OUTPUT_CALLS] = { OUTPUTS(LIST_CALL) };

#define DEFINE_CHECKED(name)                                                    \
	static void *by_##name##_chk(void *to, const void *from, size_t length) \
	{                                                                       \
		return __##name##_chk(to, from, length, length);                \
	}

DEFINE_CHECKED(memcpy)
DEFINE_CHECKED(memmove)
DEFINE_CHECKED(mempcpy)

const struct copy_call copy_calls[COPY_CALLS] = {
	{ "memcpy", memcpy },
	{ "memcpy_chk", by_memcpy_chk },
	{ "memmove", memmove, .may_overlap = true },
	{ "memmove_chk", by_memmove_chk, .may_overlap = true },
	{ "mempcpy", mempcpy, .returns_end = true },
	{ "mempcpy_chk", by_mempcpy_chk, .returns_end = true },
};
