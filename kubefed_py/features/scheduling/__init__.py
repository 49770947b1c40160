"""Replica scheduling: a ReplicaSchedulingPreference shares replicas among members.

- `planner` is KubeFed's arithmetic: weights, minima and maxima in, a count per member out.
- `allotment` decides the next shares, and moves replicas only as they become ready elsewhere.
- `preference` is where the stored shares replace the workload's placement.
- `adoption` reads the running workloads that are about to become copies.
- `capacity` measures how many replicas fit in a member.
- `controller` observes members, and stores the shares in the preference's status.
"""
