"""The soak: mixed programs and faults for a long time, with memory and descriptors flat."""
