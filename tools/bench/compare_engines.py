#!/usr/bin/env python3
"""Times qfuse beside other int8 engines, interleaved, and checks every output.

compare.py is a link to this file, since mypy refuses two scripts of one name in a run.
"""

import sys

from comparison.command import main

if __name__ == "__main__":
    sys.exit(main())
