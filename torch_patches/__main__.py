import sys

from torch_patches.cli.main import main


sys.exit(main())
