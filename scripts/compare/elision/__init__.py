"""The scenarios of copy elision, which compare more than two ways to run a server."""
