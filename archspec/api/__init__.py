"""What users call from Python. The torch side is imported only when it is needed."""
