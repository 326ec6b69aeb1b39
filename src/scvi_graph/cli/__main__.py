import sys

from scvi_graph.cli import main

if __name__ == "__main__":
    sys.exit(main())
