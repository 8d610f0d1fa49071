"""einsum and tensordot, for any device: their notation, their rules and the order of pairs."""
