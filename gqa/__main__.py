import sys

from gqa.command.main import main

if __name__ == "__main__":
    sys.exit(main())
