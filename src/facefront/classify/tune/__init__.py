"""`tune`: an SVM search, with its summary and its report."""
