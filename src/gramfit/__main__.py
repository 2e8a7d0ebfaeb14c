"""`python -m gramfit`."""

import sys

from gramfit.cli import script

sys.exit(script())
