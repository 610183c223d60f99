import sys

from nmn.command.main import main

if __name__ == "__main__":
    sys.exit(main())
