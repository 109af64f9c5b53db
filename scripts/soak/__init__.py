"""The soak test: a long run of mixed programs and faults, which must leak nothing."""
