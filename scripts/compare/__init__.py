"""Runs the same workloads on Linux and on accel, side by side. Start at scenarios.py."""
