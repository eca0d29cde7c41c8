"""The native CPU engine: machine code for one network, generated through llvmlite.

`planning/` decides what runs where and when: ops become steps over views of buffers, steps are grouped into stages that
stay in the cache, and buffers get their places. `kernels/` holds each kind of step with the code that it emits.
`plan.py` joins the two, and `runtime.py` runs the result on several threads.
"""
