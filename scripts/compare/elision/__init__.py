"""The scenarios of copy elision, named elide-* and grid-*."""
