import sys

from jaxmt.cli.main import main

sys.exit(main())
