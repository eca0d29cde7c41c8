"""The former home of `Preprocessing`."""

from archspec.data.preprocessing import Preprocessing

__all__ = ["Preprocessing"]
