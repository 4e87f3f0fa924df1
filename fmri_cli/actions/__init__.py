"""One module per action. The only code that sees a whole config."""
