"""Makes this folder a package, so that mypy can tell compare.py from others of that name."""
