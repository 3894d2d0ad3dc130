"""One module per engine. Each has `version()` and `prepare(operands, variant, threads)`."""
