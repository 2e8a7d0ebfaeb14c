"""`python -m gramfit`."""

import sys

from gramfit.cli import main

sys.exit(main())
