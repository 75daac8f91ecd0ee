from sagemaker_tfs.cli.main import main

main()
