"""The parts of tools/bench/pytorch.py."""
