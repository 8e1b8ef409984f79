import sys

from tctl.cli import main

sys.exit(main())
