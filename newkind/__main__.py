from newkind.cli.main import main

main()
