"""`python -m canopyscale` is the `canopyscale` command."""

from canopyscale.cli import main

main()
