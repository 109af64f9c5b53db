/* Carries a program's options from its muted socket to the one that replaces it. */
#ifndef ACCEL_SOCKET_OPTIONS_H
#define ACCEL_SOCKET_OPTIONS_H

/*
 * @to is new. This leaves out the options that repair.c sets or that would get in its way, such as
 * buffer sizes, the cork and lingering. The shim sets those when it puts the socket in place.
 */
void socket_options_copy(int from, int to);

#endif
