#include "shim/runtime/lock.h"

#include "shim/runtime/call.h"
#include "shim/runtime/mutex.h"

static struct mutex mutex;

void process_lock(void)
{
	call_enter();
	if (!self.lock_depth++)
		mutex_lock(&mutex);
}

void process_unlock(void)
{
	if (!--self.lock_depth)
		mutex_unlock(&mutex);
	call_leave();
}
