from rbnb.cli import main

main()
