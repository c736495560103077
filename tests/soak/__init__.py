"""The soak: `one_home`, `landings` and `linked_homes` run side by side under faults.

Their processes are killed and stopped, at random and at the worst moments. Their disk, a tmpfs, fills up, and
their clocks jump by weeks both ways. Each process notes its acknowledgements on another disk, and a checker
reads those afterwards. It fails if anything is lost, doubled, out of order or has two owners, if an unchecked
commit lands, if the store passes its bound, if work stays stuck after a fault, or if too little happened.

Retention, the log's ceiling and the lock's timeout are scaled down, so that a short run reaches them. A seed
fixes the faults and their order, but not the timing. CI runs one round of the faults, and short soaks with a
bug put in, which the checker must find.
"""
