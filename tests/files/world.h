/* What the calls of a sequence share: slots for descriptors, a few names, and seeded choices. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
	SLOTS = 4,
	NAMES = 5,
	MOST_BYTES = 300000
};

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ONE_OF(...) ((long[]){ __VA_ARGS__ }[pick(COUNT(((long[]){ __VA_ARGS__ })))])

/* Defines a kind of call, which is drawn in proportion to `weight`, and acts on a slot. */
#define CALL(name, weight)                                        \
	static long name(int *slot);                              \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		call_add((struct call){ #name, name }, weight);   \
	}                                                         \
	static long name(__attribute__((unused)) int *slot)

struct call {
	const char *name;
	long (*make)(int *slot);
};

/* The state of a sequence, which is all that must be carried across exec. */
struct world {
	int seed;
	int step;
	int slots[SLOTS]; /* or -1 */
};

extern struct world world;
extern const char *const names[NAMES];
extern const char *program;
extern char buffer[MOST_BYTES];

void call_add(struct call call, int weight);
const struct call *any_call(void);

/* Each step's choices follow from the seed and the step's number alone. */
void choices_begin(void);
uint32_t pick(uint32_t count);
/* Picks one of the functions that do the same thing, and prints which. */
uint32_t variant(uint32_t count);
int *any_slot(void);
const char *any_name(void);
size_t any_size(void);
off_t any_offset(void);
/* Random bytes, at least MOST_BYTES of them. */
char *any_bytes(void);

/* Prints a result, or its error, and returns it. */
long show(long result);
/* Prints a hash of the bytes, if there are any, and returns `count`. */
long show_bytes(const void *bytes, long count);
/* Prints the size and a hash of a file. With `raw`, the shim does not see that happen. */
void show_file(const char *name, bool raw);

/* Closes what the slot held, if `fd` is a descriptor, and returns `fd`. */
long fill_slot(int *slot, long fd);
long open_for_appends(int *slot);
long append_some(int fd);

/* The main function when one of the calls has run this program as a child. */
int act_as_child(int fd, const char *name);
