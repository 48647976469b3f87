"""What all kernels are built from: decorators, vectors, and exp and log on vectors."""
