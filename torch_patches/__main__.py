import sys

from torch_patches.cli import main


sys.exit(main())
