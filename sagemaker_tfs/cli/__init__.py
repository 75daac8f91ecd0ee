"""The sagemaker-tfs command, one module per subcommand."""
