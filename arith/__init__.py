"""Sequential arithmetic. The command `python -m arith` is its only public interface."""
