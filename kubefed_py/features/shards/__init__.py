"""Shards: several processes share the namespaces of one host.

Which shard serves a namespace is decided by `Shard.owns`, in `api/shards.py`. Here is what the
shards must do together:

- `leadership` is where a process gets its shard, by holding that shard's Lease.
- `coordinator` is where shards agree about a member. `Poll.count` holds removals back until each
  shard has said how many it faces, and a pause is confirmed only once all have paused.
- `notes` is the annotation on a KubeFedCluster through which they tell each other.
"""
