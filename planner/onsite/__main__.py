"""The entry point of `python3 FOLDER ...`, where FOLDER is this package or an export's copy of it."""

import sys
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).absolute().parent
    # Import the folder as a package, so that relative imports work and its modules hide none of the standard library.
    sys.path[:] = [*(entry for entry in sys.path if Path(entry).absolute() != folder), str(folder.parent)]
    if (folder / "lib").is_dir():  # an export's own copy of the controllers
        sys.path.insert(0, str(folder / "lib"))
    sys.exit(import_module(f"{folder.name}.main").main(sys.argv[1:]))
