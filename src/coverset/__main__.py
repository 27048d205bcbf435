from coverset.cli.app import main

main()
