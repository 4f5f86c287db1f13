"""The PyTorch programs that lockstep is measured against."""
