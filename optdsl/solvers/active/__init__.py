"""The primal-dual active-set method, which ends in a few steps on many quadratic programs and gives up on the rest."""
