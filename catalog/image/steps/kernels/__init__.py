"""The arithmetic behind the steps, written once for every device.

Equal bits in any batch: torch may fuse a multiplication with an addition in a vector loop and not
in the loop's tail, and the order of a sum depends on the threads. Both are used here only on
numbers that float32 holds exactly.

Speed: on the CPU, `where`, `masked_fill`, indexing by tensors and comparisons that give bools take
one value at a time, at about twenty times the cost of the arithmetic on masks that replaces them.
"""
