"""The scenarios of the write log: Redis that syncs before it replies, one mechanism at a time."""
