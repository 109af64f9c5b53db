/*
 * The last close of a program's socket blocks for as long as its SO_LINGER says. A signal ends that
 * wait, so acceld runs a timer that sends one every few milliseconds while it closes such a socket.
 */
#ifndef ACCEL_LINGER_H
#define ACCEL_LINGER_H

/* Between these two calls no close lingers for long. */
void linger_limit_begin(void);
void linger_limit_end(void);

void close_without_lingering(int fd);

#endif
