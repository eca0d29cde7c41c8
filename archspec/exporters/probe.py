from archspec.verification import Agreement, Reference, least_favourable, random_batch, random_copy

__all__ = ["Agreement", "Reference", "least_favourable", "random_batch", "random_copy"]
