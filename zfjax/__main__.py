from zfjax.cli.main import main

main()
