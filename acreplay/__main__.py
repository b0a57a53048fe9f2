from acreplay.cli.main import main

main()
