import sys

from rankjax.cli import main

sys.exit(main())
