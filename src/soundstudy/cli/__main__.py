from soundstudy.cli.main import main

main()
