"""python -m ctlabel, which is how torchrun starts it."""

from ctlabel.cli.main import main

if __name__ == "__main__":
    main()
