"""Whether two things compute the same: random weights, random inputs and tolerances."""
