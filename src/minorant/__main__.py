"""The process behind the `minorant` command and `python -m minorant`."""

import atexit
import gc

from minorant.cli.main import app


def main() -> None:
    """Run the command that the arguments name, and exit."""
    # Python would search the libraries' modules for garbage again and again as they load, and then
    # at exit. On a small file that is a third of the command's time.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)
    app()


if __name__ == "__main__":
    main()
