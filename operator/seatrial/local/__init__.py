"""The local cluster behind `seatrial up`: kind where it works, otherwise a node made of the upstream programs."""
