"""`python -m omtoolkit`."""

import sys

from omtoolkit.cli import main

if __name__ == "__main__":
    sys.exit(main())
