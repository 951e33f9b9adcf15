"""One module per `buddy NAME`, each with `add_arguments(parser)` and `run(args)`."""
