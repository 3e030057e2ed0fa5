import sys

from acgr.cli import main

sys.exit(main())
