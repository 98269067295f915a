from dagwire_cli.main import main

main()
