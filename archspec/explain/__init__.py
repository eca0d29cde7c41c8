"""Trained networks go in, and a picture of what they have learned comes out, with its data.

`request.py` says which picture the arguments ask for, and `pictures.py` fills in the defaults and finds the samples.
Each picture has a file that computes and draws it: `grad_cam`, `filters`, `maximization`, `embedding`, `dense_blocks`.
All of them look into a `trained_network.py`.
"""
