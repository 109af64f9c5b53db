/*
 * A program that has nothing to do with what the input does. It has a connection to a peer, which
 * must carry its streams whole and exact.
 */
#ifndef FUZZ_BYSTANDER_H
#define FUZZ_BYSTANDER_H

#include "tests/fuzz/harness/world.h"

#define BYSTANDER_PORT 7000

struct app *bystander_begin(void);
/* An action: leaves bytes in flight and unread, in each direction. */
void bystander_talk(void);
/* Fails unless all that was sent arrives, and a little more. */
void bystander_finish(void);

#endif
