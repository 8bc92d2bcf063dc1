from diji.cli import main

main()
