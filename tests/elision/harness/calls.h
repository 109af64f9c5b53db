/* Every input, copy and output call that takes part in elision, each kind behind one signature. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

enum medium {
	ON_FILE = 1,
	ON_PIPE = 2,
	ON_SOCKET = 4,
	ON_ANY = ON_FILE | ON_PIPE | ON_SOCKET
};

struct transfer {
	int fd;
	struct iovec *parts;
	int count;    /* 1, unless the call takes a vector */
	off_t offset; /* -1, unless the call takes a position */
};

struct transfer_call {
	const char *name;
	ssize_t (*make)(struct transfer transfer);
	int media;
	bool takes_vector;
	bool takes_position;
};

struct copy_call {
	const char *name;
	void *(*make)(void *to, const void *from, size_t length);
	bool may_overlap;
	bool returns_end;
};

enum {
	INPUT_CALLS = 15,
	OUTPUT_CALLS = 11,
	COPY_CALLS = 6
};

extern const struct transfer_call input_calls[INPUT_CALLS];
extern const struct transfer_call output_calls[OUTPUT_CALLS];
extern const struct copy_call copy_calls[COPY_CALLS];

/* What fortified programs call. `room` is the size of the destination. */
ssize_t __read_chk(int fd, void *to, size_t length, size_t room);
ssize_t __pread_chk(int fd, void *to, size_t length, off_t offset, size_t room);
ssize_t __recv_chk(int fd, void *to, size_t length, size_t room, int flags);
ssize_t __recvfrom_chk(int fd, void *to, size_t length, size_t room, int flags, void *name,
		       void *name_length);
void *__memcpy_chk(void *to, const void *from, size_t length, size_t room);
void *__memmove_chk(void *to, const void *from, size_t length, size_t room);
void *__mempcpy_chk(void *to, const void *from, size_t length, size_t room);
