"""The scenarios whose figures are not one throughput beside Linux's."""
