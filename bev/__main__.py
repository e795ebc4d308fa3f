from bev.cli import main

main()
