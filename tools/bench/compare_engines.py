#!/usr/bin/env python3
"""Times qfuse beside other int8 engines, interleaved, and checks every output."""

import sys

from comparison.command import main

if __name__ == "__main__":
    sys.exit(main())
