/*
 * Copy elision, with Linux as the oracle: every case passes without the shim, and must pass
 * unchanged under it. The cases are written, listed and run like those of ../sockets/suite.h.
 *
 * With ACCEL_ELIDE=force in the environment, load() and assert_lazy() also check that the pages
 * really are absent. tests/e2e/elide/test_elision.py gives each case its settings, and checks the
 * counters that it leaves, so a case must return and not _exit().
 *
 * To add a group, write cases/NAME.c ending in GROUP(NAME, ...), and name it in SUITE_GROUPS and
 * in meson.build.
 */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "../sockets/suite.h"
#include "harness/bare.h"    /* system calls that the shim cannot see */
#include "harness/calls.h"   /* every hooked input, copy and output */
#include "harness/core.h"    /* core dumps */
#include "harness/lazy.h"    /* memory that holds known bytes */
#include "harness/process.h" /* what the process has, and how it ends */
#include "harness/secret.h"  /* bytes that must not stay behind */

#undef SUITE_GROUPS
/* clang-format off */
#define SUITE_GROUPS(X) \
	X(transfers) X(files) X(protection) X(mappings) X(foreign) X(races) X(children) X(stacks) \
	X(blocking) X(confinement) X(limits) X(footprint) X(policy) X(chunks) X(overlaps) \
	X(windows) X(crashes) X(wipes) X(inspection)
/* clang-format on */
