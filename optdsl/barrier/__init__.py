"""A primal-dual interior-point solver that keeps dense data dense. Only its submodules import SciPy."""
