/* The program that writes anything anywhere in its arena. */
#ifndef FUZZ_SCRIBBLER_H
#define FUZZ_SCRIBBLER_H

#include "tests/fuzz/harness/world.h"

extern struct app *scribbler;
extern struct arena *arena;

void scribbler_begin(void);
/* Mostly returns the same endpoint as last time, so that steps build on each other. */
uint32_t take_endpoint(void);
void ring(uint32_t id, bool fast, bool slow);
void ring_as_chosen(void);
/* Corrupts one word, and rings no doorbell. */
void overwrite(void);
/* Queues bytes to send. @length may exceed a chunk, which the daemons must survive. */
void append(uint32_t id, uint32_t length);

/* Actions. */
void scribble(void);
void write_some(void);
void read_some(void);

#endif
