from drydock.cli.program import main

main()
