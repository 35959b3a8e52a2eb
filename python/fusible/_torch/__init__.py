"""The PyTorch front end. It is imported on first use, so the rest of the package runs without PyTorch."""
