"""``python -m atrous.app`` is the ``atrous`` command."""

import sys

from atrous.app.cli import main

sys.exit(main())
