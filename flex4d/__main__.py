from flex4d.cli import main

main()
