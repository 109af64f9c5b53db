/* Runs a target on the files that are named, in a build without libFuzzer. */
#include <stdio.h>

#include "tests/fuzz/harness/input.h"

__attribute__((weak)) int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
	return 0;
}

int main(int argc, char **argv)
{
	static uint8_t data[MIB];

	if (argc < 2) {
		fprintf(stderr, "usage: %s INPUT...\n", argv[0]);
		return 2;
	}
	LLVMFuzzerInitialize(&argc, &argv);
	for (int i = 1; i < argc; i++) {
		FILE *file = fopen(argv[i], "re");

		if (!file) {
			perror(argv[i]);
			return 2;
		}
		LLVMFuzzerTestOneInput(data, fread(data, 1, sizeof(data), file));
		fclose(file);
	}
	return 0;
}
