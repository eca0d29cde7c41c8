"""Reading data sets, fitting them to a network, and cutting them into batches."""
