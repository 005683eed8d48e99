import sys

from jaxility.cli import main

sys.exit(main())
