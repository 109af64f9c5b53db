/*
 * An input is a script: each step takes one byte to choose an action, and the action takes what it
 * needs. Every string of bytes is a valid script, and zeros choose what is ordinary.
 */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include "tests/unit/rig/test.h"

/* libFuzzer's entry points. Each target has the second. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef void action_fn(void);

void input_begin(const uint8_t *data, size_t size);
/* Runs actions until the input ends, and @after behind each. */
void input_play(action_fn *const *actions, size_t count, action_fn *after);

/* Beyond the end of the input these give zeros. */
void take_bytes(void *to, size_t size);
uint8_t take8(void);
uint16_t take16(void);
uint32_t take32(void);
/* Mostly small, and up to about 2^@bits. */
uint32_t take_size(uint32_t bits);
/* What to add to a plausible number: mostly nothing or little, either way, and at times anything.
 */
uint32_t take_error(void);
/* From 0 to some minutes, in microseconds. */
uint64_t take_duration(void);

/* @limit is from 1 to 256. */
static inline uint32_t take_below(size_t limit)
{
	require(limit && limit <= 256);
	return take8() % (uint32_t)limit;
}

static inline bool take_one_in(uint32_t count)
{
	return take_below(count) == count - 1;
}

#define take_from(array) ((array)[take_below(ARRAY_SIZE(array))])

#endif
