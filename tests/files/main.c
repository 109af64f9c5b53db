/*
 * file-calls FIRST COUNT: for each seed, makes random calls on files in a new folder of that name,
 * and prints all that they tell. The output must not depend on whether "*.log" is in the write log.
 *
 * Each sequence has a process of its own, which ends in any of the ways that one can.
 */
#include "world.h"

#include <err.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

enum {
	STEPS = 40
};

static int number(const char *text)
{
	return (int)strtol(text, NULL, 10);
}

/*
 * Most calls follow some appends, so that they meet bytes which are only in the write log so far.
 */
static void take_step(void)
{
	int *slot = any_slot();
	const struct call *call = any_call();

	printf("%d.%d slot %td:", world.seed, world.step, slot - world.slots);
	if (*slot < 0 && pick(8))
		show(open_for_appends(slot));
	if (pick(5))
		show(append_some(*slot));
	printf(" %s", call->name);
	show(call->make(slot));
	printf("\n");
}

static _Noreturn void run_sequence(void)
{
	for (choices_begin(); world.step < STEPS; world.step++, choices_begin())
		take_step();
	for (int i = 0; i < SLOTS; i++)
		show(append_some(world.slots[i]));
	uint32_t end = variant(5);

	fflush(NULL);
	if (end == 0)
		exit(0);
	if (end == 1)
		_exit(0);
	if (end == 2)
		syscall(SYS_exit_group, 0);
	raise(SIGKILL);
	abort();
}

static void run_seed(int seed)
{
	char folder[16];
	struct stat last;
	int status;

	snprintf(folder, sizeof(folder), "%d", seed);
	if (mkdir(folder, 0700) || chdir(folder) || symlink(names[0], names[NAMES - 1]))
		err(2, "%s", folder);
	world = (struct world){ .seed = seed };
	memset(world.slots, -1, sizeof(world.slots));
	fflush(stdout);
	pid_t pid = fork();

	if (pid == 0)
		run_sequence();
	if (pid < 0 || waitpid(pid, &status, 0) != pid)
		err(2, "fork");
	printf("\n%d ended with status %d:", seed, status);
	/*
	 * Only a kill may leave records in the log, and only using a logged name starts their
	 * recovery.
	 */
	if (!WIFEXITED(status) && (mknod("last.log", S_IFREG | 0600, 0) || stat("last.log", &last)))
		err(2, "last.log");
	for (int i = 0; i < NAMES; i++)
		show_file(names[i], WIFEXITED(status));
	printf("\n");
	if (chdir(".."))
		err(2, "chdir");
}

int main(int argc, char **argv)
{
	program = argv[0];
	if (argc == 4 && !strcmp(argv[1], "--child"))
		return act_as_child(number(argv[2]), argv[3]);
	if (argc == 4 + SLOTS && !strcmp(argv[1], "--resume")) {
		world = (struct world){ .seed = number(argv[2]), .step = number(argv[3]) };
		for (int i = 0; i < SLOTS; i++)
			world.slots[i] = number(argv[4 + i]);
		run_sequence();
	}
	if (argc != 3 || program[0] != '/')
		errx(2, "usage: /ABSOLUTE/PATH/file-calls FIRST COUNT");
	/* The sequences then inherit the bytes, and need not each make them. */
	any_bytes();
	for (int i = 0; i < number(argv[2]); i++)
		run_seed(number(argv[1]) + i);
	return 0;
}
