from thetakit.cli import main

main()
