/* The program that writes anything anywhere in its arena. */
#ifndef FUZZ_SCRIBBLER_H
#define FUZZ_SCRIBBLER_H

#include "tests/fuzz/harness/world.h"

extern struct app *scribbler;
extern struct arena *arena;

void scribbler_begin(void);
/* Mostly the same as last time, so that steps add up to a story. */
uint32_t take_endpoint(void);
void ring(uint32_t id, bool fast, bool slow);
void ring_as_chosen(void);
/* Changes one word, and tells nobody. */
void overwrite(void);
/* Queues bytes to send. More than a chunk holds is a lie that the daemons must survive. */
void append(uint32_t id, uint32_t length);

/* Actions. */
void scribble(void);
void write_some(void);
void read_some(void);

#endif
