from dagflow._cli import main

main()
